"""Checks each timestep, and keeps the scores of running and finished episodes."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import FLOAT32_MAX, Doubles, Flags, Floats, Integers, State, aligned_zeros
from rollick.collect.info_numbers import Numbers, last_numbers
from rollick.envs.env import Env, Timestep
from rollick.kernels import atomics
from rollick.kernels.program import Program, Slot
from rollick.kernels.routines import Routine, routine

RECENT_EPISODES = 100
_COUNT, _TICKS = 0, 8  # of the counters, on cache lines of their own
_ROOM_TICKS = 64


class UnusableValue(Exception):
    """The routine that reads timesteps has met one. It is still in the timestep."""


@dataclass(frozen=True)
class Episode:
    """A finished episode. Rewards are the env's own, unshaped."""

    id: int
    env_index: int
    length: int
    returns: dict[str, float]
    """By agent. A single agent is called "agent"."""
    info: dict[str, Any]
    """What the env's last step returned."""
    numbers: dict[str, float] = field(default_factory=dict)
    """In an evaluation: of each number in its steps' infos, KEY/sum, KEY/mean and KEY/last."""

    @property
    def reward(self) -> float:
        """The sum over the agents."""
        return sum(self.returns.values())


class Finished(NamedTuple):
    """Finished episodes, in the order in which they ended."""

    env_index: Integers
    length: Integers
    returns: Doubles  # [episode, agent]
    tick: Integers  # when each ended, counted from when finished episodes were last taken
    infos: Sequence[dict[str, Any]] = ()  # only if they were asked for
    policy_ids: Integers = np.zeros((0, 1), np.int64)  # [episode, agent]: the index of each one's policy
    numbers: Sequence[Numbers] = ()  # in training, the `last_numbers`, unless the env is compiled or has tensors

    def episodes(self, ids: Sequence[int], agents: Sequence[str]) -> list[Episode]:
        columns = ids, self.env_index.tolist(), self.length.tolist(), self.returns.tolist(), self.infos
        numbers = self.numbers or [{} for _ in ids]
        return [
            Episode(number, env, length, dict(zip(agents, returns, strict=True)), *rest)
            for number, env, length, returns, *rest in zip(*columns, numbers, strict=True)
        ]


_NONE = np.zeros(0, np.int64)
NO_EPISODES = Finished(_NONE, _NONE, np.zeros((0, 1)), _NONE)
FINISHED_ARRAYS = ("env_index", "length", "returns", "tick", "policy_ids")


def concatenated(parts: Sequence[Finished], order: str) -> Finished:
    """A copy of them all, sorted by one of the arrays."""
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in FINISHED_ARRAYS}
    indices = np.argsort(columns[order], kind="stable")
    ordered: dict[str, Any] = {name: column[indices] for name, column in columns.items()}
    for name in ("infos", "numbers"):
        items = [item for part in parts for item in getattr(part, name)]
        ordered[name] = [items[index] for index in indices.tolist()] if items else []
    return Finished(**ordered)


class EpisodeStatistics:
    """Reads an env's timesteps. After each, `active[policy, slot]` says who must act."""

    def __init__(self, env: Env, policy_ids: Integers, policies: int, *, keep_infos: bool) -> None:
        self._env, self._keep_infos = env, keep_infos
        self.active: Flags = np.zeros((policies, env.slots), bool)
        self.scores: Doubles = np.zeros((env.count, len(env.agents)))
        self.lengths: Integers = np.zeros(env.count, np.int64)
        self._acting: Flags = np.zeros(env.count, bool)
        room = _ROOM_TICKS * env.count + 4096
        env_index, length, tick = (np.zeros(room, np.int64) for _ in range(3))
        by_agent = room, len(env.agents)
        self._new = env_index, length, np.zeros(by_agent), tick, np.zeros(by_agent, np.int64)
        """Threads write finished episodes here, in any order. They move to `_drained` before it could overflow."""
        self._drained: list[list[Any]] = []
        self._infos: list[dict[str, Any]] = []
        self._numbers: list[Numbers] = []
        self._keeps_numbers = env.backend not in ("compiled", "tensor")
        self._counters = aligned_zeros((1, 16), np.int64)
        self._new_count = 0
        self.ticks = 0
        running = self.scores, self.lengths, self._acting
        elements = np.array([spaces.actions.elements for spaces in env.agent_spaces], np.int64)
        edges = np.array([np.resize(one.actions.edges, elements.max() + 1) for one in env.agent_spaces], np.int64)
        fixed = env.timestep, env.paused, elements, edges, policy_ids, self.active
        self._read = Routine(_read_timestep, *fixed, *running, *self._new, self._counters)

    def add_to(self, program: Program, envs: range) -> None:
        """Has it take in these envs' timestep. Call `count_ticks` after the program has run."""
        program.add(self._read, envs.start, envs.stop, Slot.TIME)

    def room(self) -> int:
        """So many ticks cannot overflow it."""
        return (len(self._new[0]) - self._new_count) // self._env.count

    def clear(self) -> None:
        for array in (self.scores, self.lengths, self._acting, self.active):
            array.fill(0)
        self._counters[0, _COUNT] = self._new_count = 0
        self.drop_finished()

    def drop_running(self, envs: slice) -> None:
        """These envs' running episodes will count in no score."""
        for array in (self.scores, self.lengths, self._acting):
            array[envs] = 0

    def count_ticks(self, ticks: int) -> int:
        """Returns how many episodes those ended."""
        before = self._new_count
        self._counters[0, _TICKS] = self.ticks = self.ticks + ticks
        self._new_count = count = int(self._counters[0, _COUNT])
        if count == before:
            return 0
        if self._keep_infos:
            self._infos += [dict(self._env.infos[env]) for env in self._new[0][before:count].tolist()]
        if self._keeps_numbers:
            self._numbers += [last_numbers(self._env.infos[env]) for env in self._new[0][before:count].tolist()]
        if self.room() < _ROOM_TICKS // 2:
            self._drain()
        return count - before

    def _drain(self) -> None:
        env_index, _, _, tick, _ = new = [array[: self._new_count] for array in self._new]
        order = np.argsort(tick * self._env.count + env_index)
        self._drained.append([array[order] for array in new])
        self._counters[0, _COUNT] = self._new_count = 0

    def finished(self) -> Finished:
        self._drain()
        parts = self._drained
        self._drained = [parts[0] if len(parts) == 1 else [np.concatenate(part) for part in zip(*parts, strict=True)]]
        env_index, length, returns, tick, policy_ids = self._drained[0]
        return Finished(env_index, length, returns, tick, self._infos, policy_ids, self._numbers)

    def drop_finished(self) -> None:
        """Forgets the episodes that `finished` last returned."""
        self._drained, self._infos, self._numbers = [], [], []
        self._counters[0, _TICKS] = self.ticks = 0

    def take_finished(self) -> Finished:
        finished = self.finished()
        self.drop_finished()
        return finished

    def describe_fault(self) -> str:
        now = self._env.timestep
        for slot in np.flatnonzero(now.due).tolist():
            env, agent = divmod(slot, len(self._env.agents))
            fields: dict[str, object] = {}
            if len(bad := np.flatnonzero(~np.isfinite(now.observation[slot]))):
                fields[f"observation (value {bad[0]} of it)"] = now.observation[slot, bad[0]]
            if not abs(now.reward[slot]) <= FLOAT32_MAX:
                fields["reward"] = now.reward[slot]
            if not 0 <= now.duration[slot] < math.inf:
                fields['info["duration"]'] = now.duration[slot]
            if now.terminal[slot] and not now.last[slot]:
                fields["terminal flag"] = "set without the last flag"
            actions = self._env.agent_spaces[agent].actions
            if not now.last[slot] and not actions.allow_a_choice(now.mask[slot : slot + 1, : actions.choices]):
                fields["action mask"] = "all false, for an action that is due"
            if fields and not self._env.paused[env]:
                who = f", agent {self._env.agents[agent]}" if len(self._env.agents) > 1 else ""
                faults = " and ".join(f"its {name} is {value}" for name, value in fields.items())
                return (
                    f"A value that cannot be used came from env {env}{who}, at step {self.lengths[env]} of its "
                    f"episode: {faults}. Nothing was learned from it."
                )
        raise AssertionError("the kernel reported a fault that is not there")

    def state_dict(self) -> State:
        """Infos may hold anything, so only their numbers are kept."""
        running = {"active": self.active, "scores": self.scores, "lengths": self.lengths, "acting": self._acting}
        finished = self.finished()
        ended = {"finished": list(finished[:3]), "finished_at": finished.tick, "finished_seats": finished.policy_ids}
        return {**running, **ended, "finished_numbers": self._numbers, "ticks": self.ticks}

    def load_state_dict(self, state: State) -> None:
        self.active[...], self.scores[...] = state["active"], state["scores"]
        self.lengths[...], self._acting[...] = state["lengths"], state["acting"]
        self._drained = [[*state["finished"], state["finished_at"], state["finished_seats"]]]
        self._counters[0, _COUNT] = self._new_count = 0
        self._counters[0, _TICKS] = self.ticks = state["ticks"]
        numbers = state.get("finished_numbers") or [{} for _ in state["finished"][0]]  # format 1 has none
        self._numbers = list(numbers) if self._keeps_numbers else []
        self._infos = list(map(dict, numbers)) if self._keep_infos else []


@routine
def _read_timestep(
    first: int,
    stop: int,
    time: int,
    now: Timestep,
    paused: Flags,
    elements: Integers,
    edges: Integers,
    policy_ids: Integers,
    active: Flags,
    scores: Doubles,
    lengths: Integers,
    acting: Flags,
    finished_env: Integers,
    finished_length: Integers,
    finished_returns: Doubles,
    finished_tick: Integers,
    finished_policy_ids: Integers,
    counters: Integers,
) -> None:
    agents = scores.shape[1]
    for env in range(first, stop):
        lengths[env] += acting[env]
        acting[env] = False
        for agent in range(agents):
            slot = env * agents + agent
            due = now.due[slot] and not paused[env]
            active[policy_ids[slot], slot] = acts = due and not now.last[slot]
            acting[env] |= acts
            if due:
                usable = (abs(now.reward[slot]) <= FLOAT32_MAX) & (0 <= now.duration[slot] <= FLOAT32_MAX)
                usable &= now.last[slot] >= now.terminal[slot]
                for index in range(now.observation.shape[1]):
                    usable &= abs(now.observation[slot, index]) <= np.float32(FLOAT32_MAX)
                for element in range(elements[agent] if acts else 0):
                    allowed = False
                    for choice in range(edges[agent, element], edges[agent, element + 1]):
                        allowed |= now.mask[slot, choice]
                    usable &= allowed
                if not usable:
                    raise UnusableValue
                scores[env, agent] += now.reward[slot]
        if now.ended[env] and not paused[env]:
            finished = atomics.add(counters, 0, _COUNT, 1)
            finished_env[finished] = env
            finished_length[finished] = lengths[env]
            finished_tick[finished] = counters[0, _TICKS] + time + 1
            lengths[env] = 0
            for agent in range(agents):
                finished_returns[finished, agent] = scores[env, agent]
                finished_policy_ids[finished, agent] = policy_ids[env * agents + agent]
                scores[env, agent] = 0.0


class RunningEpisodes:
    """The scores of envs with one agent each, whose steps the host sees only after a whole rollout."""

    def __init__(self, envs: int) -> None:
        self.scores: Doubles = np.zeros(envs)
        self.lengths: Integers = np.zeros(envs, np.int64)

    def add(self, reward: Floats, last: Flags) -> Finished:
        """Takes arrays [step, env], and returns the episodes that ended."""
        returns, lengths = [], []
        for rewards, is_last in zip(reward, last, strict=True):
            self.scores += rewards
            self.lengths += 1
            ended = np.flatnonzero(is_last)
            returns.append(self.scores[ended])
            lengths.append(self.lengths[ended])
            self.scores[ended] = self.lengths[ended] = 0
        tick, env_index = np.divmod(np.flatnonzero(last), len(self.scores))
        policy_ids = np.zeros((len(tick), 1), np.int64)
        return Finished(env_index, np.concatenate(lengths), np.concatenate(returns)[:, None], tick + 1, (), policy_ids)


class RecentEpisodes:
    """How many episodes have finished, and the scores of the latest hundred."""

    def __init__(self, total: int = 0) -> None:
        self.total = total
        self._rewards: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._lengths: deque[int] = deque(maxlen=RECENT_EPISODES)

    def add(self, rewards: Doubles, lengths: Integers) -> None:
        self.total += len(lengths)
        self._rewards.extend(rewards[-RECENT_EPISODES:].tolist())
        self._lengths.extend(lengths[-RECENT_EPISODES:].tolist())

    def metrics(self) -> dict[str, float | None]:
        rewards = self._rewards
        count = len(self._rewards)
        return {
            "episodes": self.total,
            "reward_mean": math.fsum(rewards) / count if count else None,
            "reward_max": max(rewards, default=None),
            "reward_min": min(rewards, default=None),
            "length_mean": sum(self._lengths) / count if count else None,
        }

    def state_dict(self) -> State:
        return {"total": self.total, "rewards": list(self._rewards), "lengths": list(self._lengths)}

    def load_state_dict(self, state: State) -> None:
        self.total = state["total"]
        self._rewards = deque(state["rewards"], RECENT_EPISODES)
        self._lengths = deque(state["lengths"], RECENT_EPISODES)
