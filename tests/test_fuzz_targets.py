"""The targets of fuzz/ still reach their readers. This needs no atheris."""

import importlib
import random
import socket

import pytest

from rollick.base import imports
from support.command import TESTS

NAMES = ("config", "foreign", "model", "checkpoint", "csv", "parquet", "minari", "mapf", "requests", "replies")


@pytest.fixture
def targets(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(TESTS.parent / "fuzz")
    module = importlib.import_module("targets")
    with module.confined(tmp_path):
        yield module


@pytest.mark.learning
@pytest.mark.parametrize("name", NAMES)
def test_every_seed_is_accepted_and_can_be_mutated(name, targets, monkeypatch):
    assert tuple(targets.TARGETS) == NAMES
    target, mutations = targets.TARGETS[name], importlib.import_module("mutations")
    assert all(any(targets.PACKAGE.glob(pattern)) for pattern in target.sources)
    seeds = target.seeds()
    mutator = mutations.Mutator(seeds, [], lambda content, _: content[:-1])
    for number, files in enumerate(seeds):
        with monkeypatch.context() as patch:
            patch.setitem(targets.TARGETS, name, target._replace(refusals=()))
            targets.execute(name, mutations.unzipped(mutations.zipped(files)))
        targets.execute(name, mutator.mutate(files, random.Random(number)))


def test_a_target_can_neither_import_named_code_nor_connect(targets):
    with pytest.raises(targets.Forbidden):
        imports.import_object("json:loads", "a key")
    with socket.create_server(("127.0.0.1", 0)) as own, socket.socket() as link, pytest.raises(targets.Forbidden):
        link.connect(own.getsockname())
