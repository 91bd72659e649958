"""`rollick eval --save` and `evaluate(save=)` write what was played, whole or not at all."""

import errno
import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest

import rollick
from rollick import InputError, RunError
from rollick.collect import transcript
from rollick.data.spaces import Spaces
from rollick.extend import Decision, Policy
from support import run_tools
from support.command import call_command, call_json
from support.dataset_files import PLAIN, SPACES, assert_same, read, stacked
from support.env_masked import SOURCES, Doors, LastAllowed, legal


class Sampling(gymnasium.Env):
    """Shows samples of its space, and notes in `played` what it showed and was given."""

    metadata = {"durations": True}  # noqa: RUF012

    def __init__(self, spaces, played=None, info=lambda: {}):
        spaces = Spaces.from_description(spaces.describe())
        self.observation_space, self.action_space = spaces.observation, spaces.action
        self.played, self.info = {} if played is None else played, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length = int(self.np_random.integers(1, 9))
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        self.seen, self.key = self.observation_space.sample(), self.np_random.random()
        return self.seen, {}

    def step(self, action):
        before, self.seen, self.left = self.seen, self.observation_space.sample(), self.left - 1
        reward, over = self.np_random.random(), not self.left
        flags = over and self.length % 2 == 0, over and self.length % 2 == 1
        self.played[reward] = before, action, self.seen, *flags
        return self.seen, reward, *flags, self.info()


class Following(Policy):
    """Acts by the observation alone."""

    def act(self, inputs, first, state, active, streams):
        number = np.abs(inputs.observation @ np.arange(1, inputs.observation.shape[1] + 1)) + inputs.pixels.sum(axis=1)
        action = np.floor(number[:, None] + np.arange(self.spaces.action_size)).astype(np.float32) % 2
        return Decision(action, action, np.zeros(len(action), np.float32))


def save(path, spaces=PLAIN, count=3, episodes=10, callbacks=(), **keys):
    options = {"episodes": episodes, "callbacks": callbacks, "save": path}
    return rollick.evaluate(Following(spaces), {"env.count": count}, env=lambda: Sampling(spaces, **keys), **options)


def files():
    return sorted(path.name for path in Path().iterdir() if path.name != ".state")


@pytest.mark.parametrize("kind", SPACES)
def test_the_file_holds_what_the_env_saw(kind):
    spaces, played = SPACES[kind], {}
    result = save("a.parquet", spaces, played=played)
    table, data = pq.read_table("a.parquet"), read("a.parquet")
    names = ["episode", "step", "observation", "action", "reward", "next_observation", "terminated", "truncated"]
    names += ["value", "log_prob", *["probabilities"] * bool(spaces.choices), "info"]
    assert table.column_names == names and files() == ["a.parquet"]
    assert table["episode"].to_pylist() == np.repeat(range(10), result.lengths).tolist()
    assert table["step"].to_pylist() == [step for length in result.lengths for step in range(length)]
    before, actions, after, terminated, truncated = zip(*map(played.get, table["reward"].to_pylist()), strict=True)
    np.testing.assert_equal(data.inputs, spaces.encode(stacked(spaces.observation, before))[0])
    np.testing.assert_equal(data.following, spaces.encode(stacked(spaces.observation, after))[0])
    np.testing.assert_equal(spaces.actions.decode(data.action), stacked(spaces.action, actions))
    assert (tuple(data.terminated), tuple(data.truncated)) == (terminated, truncated)
    pq.write_table(table.replace_schema_metadata(), "bare.parquet")
    assert_same(read("bare.parquet", spaces), data)


@pytest.mark.parametrize("held", [1, 3000])
@pytest.mark.learning
def test_neither_the_count_of_envs_nor_the_memory_changes_the_file(held, monkeypatch):
    save("a.parquet", count=1, episodes=25)
    monkeypatch.setattr(transcript, "HELD_BYTES", held)
    monkeypatch.setattr(transcript, "GROUP_BYTES", held // 4)
    save("b.parquet", count=7, episodes=25)
    assert pq.read_table("b.parquet") == pq.read_table("a.parquet") and pq.read_metadata("b.parquet").num_row_groups > 5
    assert files() == ["a.parquet", "b.parquet"]


@pytest.mark.parametrize("source", SOURCES)
def test_masks_are_saved(source):
    env = Doors(source)
    policy = LastAllowed(Spaces(env.observation_space, env.action_space))
    rollick.evaluate(policy, env=lambda: Doors(source), save="a.parquet")
    data = read("a.parquet")
    assert data.inputs.mask.tolist() == [legal(int(number)).tolist() for number in data.inputs.observation[:, 0]]
    assert (data.following.mask[:-1] == data.inputs.mask[1:])[~data.terminated[:-1]].all()


def test_a_duration_that_comes_late_is_saved(monkeypatch):
    monkeypatch.setattr(transcript, "GROUP_BYTES", 500)
    durations = iter([1] * 30 + [2.5] + [1] * 100)
    save("a.parquet", count=1, episodes=12, info=lambda: {"duration": next(durations)})
    save("b.parquet", count=1, episodes=12)
    assert pq.read_table("a.parquet").drop_columns(["duration", "info"]) == pq.read_table("b.parquet").drop_columns(
        "info"
    )
    assert read("a.parquet").duration[28:33].tolist() == [1, 1, 2.5, 1, 1] and files() == ["a.parquet", "b.parquet"]


class AtEnd(rollick.Callback):
    def __init__(self, act):
        self.act = act

    def on_episode_end(self, episode):
        self.act(self)


def fail(*_):
    raise KeyboardInterrupt


def test_an_evaluation_that_a_callback_stops_saves_its_episodes():
    result = save("a.parquet", callbacks=[AtEnd(AtEnd.stop)])
    assert result.episodes == 3 and len(read("a.parquet").action) == sum(result.lengths)


def test_an_interrupt_or_a_full_disk_leaves_nothing(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(transcript, "GROUP_BYTES", 1)
    with pytest.raises(KeyboardInterrupt):
        save("a.parquet", count=1, callbacks=[AtEnd(fail)])
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(RunError, match="No space left on device"):
        save("a.parquet")
    assert files() == []


def test_a_file_that_appears_meanwhile_is_kept_and_so_are_the_episodes():
    with pytest.raises(RunError, match="appeared meanwhile"):
        save("a.parquet", callbacks=[AtEnd(lambda _: Path("a.parquet").write_text("mine"))])
    assert Path("a.parquet").read_text() == "mine" and len(read(files()[0]).action) > 10


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("old.parquet", "exists already"),
        ("memory://bucket/a.parquet", "URI"),
        ("old.parquet/a.parquet", "Not a directory"),
        ("a" * 300 + ".parquet", "too long"),
        ("a.csv", r"end the name in \.parquet"),
        ("a.parquet", r"\[data\] extra"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_any_step(path, message, monkeypatch):
    Path("old.parquet").write_text("mine")
    if path == "a.parquet":
        monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=message):
        save(path, info=fail)
    assert files() == ["old.parquet"] and Path("old.parquet").read_text() == "mine"


def test_missing_folders_are_made():
    save("new/folders/a.parquet")
    assert len(read("new/folders/a.parquet").action) > 10


def test_the_command_saves_one_run():
    run = run_tools.train(1).path
    result = call_json("eval", run, "--save", "a.parquet")
    assert read("a.parquet").reward.sum() == sum(result["returns"])
    assert "one evaluation" in call_command("eval", run, run, "--save", "b.parquet", status=2).stderr
    assert not Path("b.parquet").exists()


def test_a_run_without_an_env_asks_for_one():
    policy = rollick.load(run_tools.train(1).path)
    policy.origin = policy.origin._replace(env={})
    with pytest.raises(InputError, match=r"trained from data.*env="):
        rollick.evaluate(policy, {"env.count": 2})
    assert rollick.evaluate(policy, env="CartPole-v1", episodes=2).episodes == 2


@pytest.mark.parametrize("held_bytes", [transcript.HELD_BYTES, 1], ids=["in memory", "spilled"])
@pytest.mark.learning
def test_rows_have_the_infos_values_and_probabilities_of_their_steps(run, held_bytes, monkeypatch):
    monkeypatch.setattr(transcript, "HELD_BYTES", held_bytes)
    monkeypatch.setattr(transcript, "GROUP_BYTES", 1000)
    result = rollick.evaluate(run, {"env.count": 4}, steps=31, stochastic=True, save="a.parquet")
    rows, policy = pq.read_table("a.parquet").to_pylist(), rollick.load(run)
    assert [row["episode"] for row in rows] == np.repeat(range(result.episodes), result.lengths).tolist()
    steps = rollick.evaluate(run, steps=31, stochastic=True, trajectories=True).trajectories
    for row, step in zip(rows, (step for own in steps for step in own), strict=True):
        count = row["step"] + 1
        info = {"where": {"x": count}, "trail": [count], "coins": row["action"], "word": "=a", "odd": None}
        assert json.loads(row["info"]) == info | ({"success": True} if row["terminated"] else {})
        assert (step.info["where"], step.info["trail"]) == (info["where"], count)
        assert row["value"] == pytest.approx(policy.value(row["observation"]), abs=1e-5)
        assert row["probabilities"] == pytest.approx(step.probabilities) and sum(step.probabilities) == pytest.approx(1)
        assert np.exp(row["log_prob"]) == pytest.approx(row["probabilities"][row["action"]], abs=1e-5)
    assert rollick.train({"algo": "iql", "data": "a.parquet", "stop.steps": 1}, quiet=True).metrics["updates"]


def test_a_policy_without_a_critic_has_null_values():
    rollick.evaluate("support.showing_envs:Corridor", policy=lambda _: 1, episodes=1, save="a.parquet")
    row = pq.read_table("a.parquet").to_pylist()[0]
    assert (row["value"], row["probabilities"], row["log_prob"]) == (None, None, 0)
