"""Resolves configs as the command line does, and names small runs."""

from pathlib import Path

import pytest

from rollick import InputError
from rollick.config import reading, resolve

TINY = {"preset": "none", "env.count": 2, "algo.rollout": 16, "algo.epochs": 1, "net.hidden": [8], "stop.iterations": 2}
TINY_WORDS = [f"{key}={value}" for key, value in TINY.items()]


def write(content, name="config.yml"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def resolved(source, *words):
    return resolve.plan_new_run(source, reading.from_arguments(words), trust_code=False).config


def refusal(source, *words):
    with pytest.raises(InputError) as raised:
        resolved(source, *words)
    return str(raised.value)


def files_under(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
