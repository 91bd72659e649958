"""Where an evaluation's episodes are played: in this process, or in workers."""

import contextlib
import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollick.base.machine import check_memory
from rollick.base.seeds import derive_seed
from rollick.collect.episodes import Episode
from rollick.collect.evaluation import Quota, play_episodes
from rollick.data.spaces import Spaces
from rollick.envs.config import EnvConfig
from rollick.envs.env import Env
from rollick.envs.env_wrapper import innermost
from rollick.envs.make import Factory, make_env
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.worker_pool import WorkerPool
from rollick.placement.ipc import shipping
from rollick.placement.ipc.job import EnvFacts
from rollick.workflows.evaluate.players import Players

_MAX_EPISODES_PER_TASK = 4096
_PROBE_GAMES = 8
_MAX_OPENING_MOVES = 2


class EvalSpec(NamedTuple):
    """Which episodes are played, and how. It holds for every policy and env of one call of `evaluate`."""

    quota: Quota
    seed: int
    policy_seed: int | None
    stochastic: bool
    opponent: str | None


class KeptSimulator:
    """Keeps an env that cannot be built twice open, for the next evaluation with the same settings."""

    def __init__(self) -> None:
        self._env: Env | None = None
        self._made_from: object = None

    def open(self, config: EnvConfig, factory: Factory | None, build: Callable[[], Env], closing: ExitStack) -> Env:
        """`closing` closes any other env."""
        made_from = config.model_dump(exclude={"count"}), factory
        if self._env and made_from == self._made_from:
            return self._env
        self.close()
        env = build()
        if innermost(env).can_be_built_again:
            closing.callback(env.close)
        else:
            self._env, self._made_from = env, made_from
        return env

    def close(self) -> None:
        env, self._env = self._env, None
        if env:
            env.close()


@dataclass
class EvalRunner:
    """Plays episodes. `open` builds the envs, so that the runner can be sent to a worker first."""

    spec: EvalSpec
    config: EnvConfig
    factory: Factory | None
    policy_spaces: Spaces | None
    """With these, an env that does not fit the policy is refused before all its copies are built."""
    one_by_one: bool
    _closing: ExitStack = field(default_factory=ExitStack)

    def open(self, kept: KeptSimulator | None = None) -> dict[str, Any]:
        """Builds the envs, and describes them in plain values that a worker can send back."""

        def check(env_spaces: Spaces, slots: int, env_bytes: int) -> None:
            if slots == self.config.count and self.policy_spaces:
                self.policy_spaces.check_fits(env_spaces, "The policy")
            check_memory({"the envs of env.count": env_bytes})

        def build() -> Env:
            return make_env(self.config, self.factory, check, seed=derive_seed(self.spec.seed, "evaluation"))

        kept = kept or self._closing.enter_context(contextlib.closing(KeptSimulator()))
        env = self.env = kept.open(self.config, self.factory, build, self._closing)
        # A factory may return a vector env with its own count, even if only one episode is wanted at a time.
        self.at_once = 1 if self.one_by_one else env.count
        return {"spaces": [spaces.describe() for spaces in env.agent_spaces], "count": env.count, "agents": env.agents}

    def set_players(self, players: Players) -> None:
        self.players = players

    def set_opening(self, moves: int) -> None:
        self.players.opening = moves

    def choose_opening(self, _: None = None) -> int:
        """How many random first moves each player needs, so that games against an opponent do not all repeat.

        None are needed if the env or a player is random already. They would then only add noise to the result.
        """
        players = self.players
        samples = self.spec.stochastic or any(policy.always_draws for policy in players.policies.values())
        if not players.has_opponent or samples or len(self.spec.quota.numbers) <= players.turns:
            return 0
        first = self._probe_game(0)
        if any(self._probe_game(number) != first for number in range(1, _PROBE_GAMES)):
            return 0
        moves_per_player = first[1] // len(self.env.agents)
        return min(_MAX_OPENING_MOVES, moves_per_player // 2)  # At least half of a short game is really played.

    def _probe_game(self, number: int) -> tuple[bytes, int]:
        """Plays a game with the sides of episode 0. Returns a hash of all that the players saw, and its length."""
        digest = hashlib.sha256()
        now = self.env.timestep

        def add_tick(_episode: int) -> None:
            due = now.due[: len(self.env.agents)].nonzero()[0]
            for array in (due, now.observation[due], now.pixels[due], now.reward[due]):
                digest.update(array.tobytes())

        options: dict[str, Any] = {
            "deterministic": True,
            "policy_names": lambda _: self.players(0),
            "on_tick": add_tick,
        }
        quota = Quota(range(number, number + 1))
        (game,) = play_episodes(self.env, self.players.policies, quota, self.spec.seed, at_once=1, **options)
        return digest.digest(), game.length

    def play(self, quota: Quota, **observers: Any) -> Iterator[Episode]:
        options = {"deterministic": not self.spec.stochastic, "policy_seed": self.spec.policy_seed, **observers}
        options |= {"policy_names": self.players, "opening": self.players.opening, "at_once": self.at_once}
        return play_episodes(self.env, self.players.policies, quota, self.spec.seed, **options)

    def play_task(self, numbers: range) -> list[dict[str, Any]]:
        """Plays these episodes in a worker, and returns them in order as plain values."""
        return [vars(episode) for episode in sorted(self.play(Quota(numbers)), key=lambda episode: episode.id)]

    def close(self) -> None:
        self._closing.close()


def play_in_workers(
    runner: EvalRunner, workers: WorkersConfig, make_players: Callable[[EnvFacts], Players], closing: ExitStack
) -> tuple[Players, Iterator[Episode]]:
    """Spreads the episodes over workers, and yields them in order."""
    numbers, steps = runner.spec.quota
    config = runner.config
    pool = WorkerPool(workers, len(numbers), closing)
    share = {"count": math.ceil(config.count / pool.count), "threads": config.threads or 1}
    runner.config = config.model_copy(update=share)
    code = {f"The env factory of {config.id}": runner.factory}
    pool.start(shipping.Payload(runner, [config.model_dump()], code, None if runner.factory else config.id))
    env = pool.call_all("open")[0]
    spaces = tuple(map(Spaces.from_description, env["spaces"]))
    players = make_players(EnvFacts(spaces, env["count"], env["count"] * len(spaces), env["agents"], ""))
    pool.call_all_with_payload("set_players", shipping.Payload(players, [], {"A policy": players}, None))
    (players.opening,) = pool.map("choose_opening", [None])
    pool.call_all("set_opening", players.opening)
    # With many episodes a task has several for each env, since a fast env plays one faster than it is handed over.
    wanted = 0 if steps else min(len(numbers) // (16 * pool.count), _MAX_EPISODES_PER_TASK)
    task_size = max(wanted // env["count"], 1) * env["count"]
    tasks = (numbers[first : first + task_size] for first in numbers[::task_size])
    episodes = (Episode(**fields) for played in pool.map("play_task", tasks) for fields in played)
    return players, runner.spec.quota.within(episodes)
