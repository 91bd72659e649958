"""An address, `workers.backend=ray` and `rollick launch` each fill in the rest of `workers`."""

import pytest

from rollick import RollickWarning
from rollick.config.implied_workers import with_implied_workers
from rollick.config.reading import from_mapping
from support.run_tools import train

STORED, PROCESSES = ({"backend": "process", "count": count} for count in (0, 4))


@pytest.mark.parametrize(
    ("earlier", "given", "how", "expected"),
    [
        ({}, {}, "", (None, None)),
        ({}, {"backend": "ray"}, "", ("ray", "auto")),
        ({"backend": "ray"}, {}, "", ("ray", "auto")),
        ({"address": "head:1"}, {}, "", ("ray", "auto")),
        ({"backend": "ray", "count": 0}, {}, "resumed", ("ray", 0)),
        (STORED, {"backend": "ray"}, "", ("ray", "auto")),
        (STORED, {"address": "head:1"}, "", ("ray", "auto")),
        (PROCESSES, {"backend": "ray"}, "", ("ray", 4)),
        (STORED, {}, "launched", ("ray", "auto")),
        ({"count": 8}, {}, "launched", ("ray", 8)),
        (STORED, {"count": 3}, "launched", ("ray", 3)),
        (PROCESSES, {}, "launched", ("process", 4)),
        ({}, {"backend": "process"}, "launched", ("process", None)),
        (PROCESSES, {}, "launched, resumed", ("ray", "auto")),
    ],
)
def test_what_is_implied(earlier, given, how, expected, monkeypatch):
    monkeypatch.setenv("ROLLICK_LAUNCHED", str(int("launched" in how)))
    layers = (from_mapping({"workers": own}) for own in (earlier, given))
    merged = with_implied_workers(*layers, resumes="resumed" in how)
    assert (merged.get("workers", "backend"), merged.get("workers", "count")) == expected


def test_a_launched_run_that_leaves_the_cluster_idle_says_so(monkeypatch):
    monkeypatch.setenv("ROLLICK_LAUNCHED", "1")
    with pytest.warns(RollickWarning, match="other nodes idle"):
        train(1, {"workers.count": 0})
