"""A file that an env's kwargs name is stored by its absolute path, goes to other nodes, and is watched for changes."""

import os
import sys
from pathlib import Path

import pytest
from gymnasium.spaces import Box, Discrete

import rollick
from rollick.base import imports
from rollick.envs.files import named_files
from rollick.extend import Env, Spaces, register_env
from rollick.placement.ipc import shipping, sources
from support.env_probes import build
from support.run_tools import resume, train


class Paid(Env):
    """Episodes of one step, which pays what a file says."""

    file_kwargs = ("wage",)

    def __init__(self, count, wage, label=""):
        super().__init__(Spaces(Box(0, 1, (1,)), Discrete(2)), count)
        self.wage = float(Path(wage).read_text())

    def reset(self, seeds):
        self.timestep.last[:] = True
        self.step(None)

    def step(self, action):
        now = self.timestep
        now.first[:] = now.last
        now.last[:] = now.terminal[:] = now.ended[:] = ~now.first
        now.reward[:] = self.wage * now.last

    def load_state_dict(self, state):
        return "exact"


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr("rollick.envs.make.ENVS._entries", {})
    register_env("paid", Paid)
    Path("project").mkdir()
    Path("project/wage.txt").write_text("3")


def test_it_is_found_beside_the_config_and_a_resume_notices_a_change(monkeypatch):
    Path("project/run.yaml").write_text(
        "env: {id: paid, kwargs: {wage: wage.txt, label: wage.txt}}\neval: {env: {kwargs: {wage: wage.txt}}}"
    )
    run, file = train(1, env="project/run.yaml"), Path("project/wage.txt").absolute()
    assert run.config.env.kwargs == {"wage": str(file), "label": "wage.txt"}
    assert run.config.eval.env["kwargs"] == {"wage": str(file)}
    folder = run.path.absolute()
    monkeypatch.chdir("project")
    assert resume(folder, 2).resume == "exact"
    file.write_text("1")
    with pytest.warns(rollick.RollickWarning, match="The file of env.kwargs.wage has changed"):
        run = resume(folder, 3)
    assert (run.resume, run.metrics["reward_max"]) == ("fresh", 1) and resume(folder, 4).resume == "exact"


def test_a_folder_is_stored_by_its_absolute_path_and_sent_whole(monkeypatch):
    monkeypatch.setattr(Paid, "file_kwargs", ("label",))
    run = train(1, {"env.kwargs": {"wage": "project/wage.txt", "label": "project"}}, "paid")
    assert run.config.env.kwargs["label"] == str(Path("project").absolute())
    monkeypatch.setattr("rollick.placement.ipc.sources._Finder.add_location", lambda *_: None)
    payload = shipping.Payload(None, [run.config.env.model_dump()], {}, None)
    sent = shipping.pack_for_ray(payload, [], on_this_machine=False).user_files
    assert sent.files == {str(Path("project/wage.txt").absolute()): b"3"}


def test_pipes_and_devices_are_left_for_the_env_to_read():
    os.mkfifo("pipe")
    for name in ("pipe", os.devnull):
        assert named_files({"id": "paid", "kwargs": {"wage": name}}, Paid) == {}


@pytest.mark.parametrize("is_a_sweep", [False, True])
def test_a_node_that_lacks_it_reads_a_copy(is_a_sweep, monkeypatch, tmp_path):
    file = Path("project/wage.txt").absolute()
    (other := Path("project/label.txt").absolute()).touch()
    env = {"id": "paid", "kwargs": {"wage": {"grid": [str(file)]} if is_a_sweep else str(file), "label": str(other)}}
    payload = shipping.Payload(None, [{"env": env} if is_a_sweep else env], {}, None)
    monkeypatch.setattr("rollick.placement.ipc.sources._Finder.add_location", lambda *_: None)  # the tests' own modules
    sent = shipping.pack_for_ray(payload, [], on_this_machine=False).user_files
    assert sent.files == {str(file): b"3"}
    file.unlink()
    monkeypatch.setattr(imports, "_copies", [])
    monkeypatch.setattr("sys.path", list(sys.path))
    sources.install(sent, tmp_path)
    assert build("paid", kwargs={"wage": str(file)}).wage == 3
