"""What is too large is refused against a stated limit, before any of it is built."""

import functools
from pathlib import Path

import pytest

import rollick
from rollick.base import machine, yaml_text
from support.config_helpers import TINY, resolved, write

START = "env:\n  id: CartPole-v1\n  kwargs:\n    "


def _bomb(first, item):
    levels = [f"a{n}: &a{n} {item.format(', '.join([f'*a{n - 1}'] * 9))}" for n in range(1, 12)]
    return "\n    ".join([f"a0: &a0 {first}", *levels])


def _refusal(*arguments):
    with pytest.raises(rollick.InputError) as raised:
        rollick.train(*arguments, quiet=True)
    assert not Path("runs").exists()
    return str(raised.value)


FILES = {
    "large": ("x: " + "a" * yaml_text.MAX_BYTES, "128 KiB"),
    "deep lists": ("x: " + "[" * 50_000, "32 levels"),
    "deep blocks": ("x:\n    " + "- " * 50_000, "32 levels"),
    "deep dots": ("x: 1\n" + "a." * 400 + "a: 1", "32 levels"),
    "deep aliases": ("a0: &a0 []" + "".join(f"\n    a{n + 1}: &a{n + 1} [*a{n}]" for n in range(40)), "32 levels"),
    "aliases of lists": (_bomb("[]", "[{}]"), "20,000 values"),
    "aliases of merges": (_bomb("{x: 1}", "{{<<: [{}]}}"), "20,000 values"),
    "aliases of long text": (_bomb("a" * 50_000, "[{}]"), "1,048,576 characters"),
    "an alias of itself": ("x: &x [*x]", "refers to nothing that is complete"),
    "too large to store": (f"x: &x {'a' * 50_000}\n    y: [*x, *x]", "128 KiB"),
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.learning
def test_a_file_past_a_limit_is_refused(kind):
    text, limit = FILES[kind]
    assert limit in _refusal(write(START + text))


def test_an_endless_file_is_refused():
    assert "128 KiB" in _refusal(Path("/dev/zero"))


def test_a_file_at_the_limits_loads():
    text = START + "x: " + "[" * 29 + "]" * 29 + "\n#"
    assert resolved(write(text.ljust(yaml_text.MAX_BYTES, "#"))).env.kwargs.keys() == {"x"}


def test_values_from_python_have_the_same_limits():
    endless = []
    endless.append(endless)
    doubled = functools.reduce(lambda inner, _: [inner] * 9, range(20), [])
    assert "32 levels" in _refusal("CartPole-v1", {"env.kwargs.x": endless})
    assert "20,000 values" in _refusal("CartPole-v1", {"env.kwargs.x": doubled})


@pytest.mark.parametrize("env_backend", ["compiled", "gymnasium"])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.count", 10**12),
        ("env.count", 2**63 - 1),
        ("algo.rollout", 10**13),
        ("net.hidden", [10**7, 10**7]),
        ("net.hidden", [2**62]),
    ],
)
def test_more_memory_than_there_is_is_refused_naming_the_key(key, value, env_backend, backend):
    message = _refusal("CartPole-v1", TINY | {key: value, "env.backend": env_backend, "net.backend": backend})
    assert f"the limit here is {machine.memory_bytes() / 1e9:,.1f} GB" in message
    assert key in message


def test_too_many_layers_are_refused():
    assert "at most 256 items" in _refusal("CartPole-v1", {"net.hidden": [1] * 257})


@pytest.mark.parametrize(
    ("files", "memory", "cores"),
    [
        ({"memory.max": "max", "cpu.max": "max 100000"}, None, 8),
        ({"memory.max": "5000", "cpu.max": "150000 100000"}, 5000, 2),
        ({"job/memory.max": "4000", "job/step/memory.max": "6000", "job/step/cpu.max": "300 100"}, 4000, 3),
        ({"memory/memory.limit_in_bytes": "7000", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1"}, 7000, 8),
    ],
)
def test_a_container_or_a_job_lowers_the_limits(files, memory, cores, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", Path("groups"))
    monkeypatch.setattr(machine, "_MEMBERSHIP", Path(write("0::/job/step\n", "membership")))
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8), raising=False)
    whole = machine.memory_bytes()
    for name, text in files.items():
        write(text, f"groups/{name}")
    assert (machine.memory_bytes(), machine.usable_cores()) == (memory or whole, cores)
