"""Where an evaluation's episodes are played: in this process, or in workers."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from rollick.base.machine import check_memory
from rollick.base.seeds import derive_seed
from rollick.collect.episodes import Episode
from rollick.collect.evaluation import Quota, play_episodes
from rollick.data.spaces import Spaces
from rollick.envs.config import EnvConfig
from rollick.envs.env import Env
from rollick.envs.make import Factory, make_env
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.worker_pool import WorkerPool
from rollick.placement.ipc import shipping
from rollick.placement.ipc.job import EnvFacts
from rollick.workflows.evaluate.seats import Seats

_EPISODES_OF_EACH_ERRAND = 4096
_GAMES_TO_SEE_A_REPEAT = 8
_LONGEST_OPENING = 2


class EvalSpec(NamedTuple):
    """What is played."""

    env: EnvConfig
    factory: Factory | None
    spaces: Spaces | None
    """The policy's, if they can be compared before all the envs are built."""
    quota: Quota
    seed: int
    policy_seed: int | None
    stochastic: bool
    is_one_by_one: bool


class EvalRunner:
    """Its envs are made by `open`, so that it can be sent to a worker before."""

    env: Env

    def __init__(self, script: EvalSpec) -> None:
        self._script, self._closing = script, ExitStack()

    def open(self) -> dict[str, Any]:
        script = self._script

        def approve(found: Spaces, slots: int, env_bytes: int) -> None:
            if slots == script.env.count and script.spaces:
                script.spaces.check_fits(found, "The policy")
            check_memory({"the envs of env.count": env_bytes})

        env = self.env = make_env(script.env, script.factory, approve, seed=derive_seed(script.seed, "evaluation"))
        self._closing.callback(env.close)
        return {"spaces": [own.describe() for own in env.agent_spaces], "count": env.count, "agents": env.agents}

    @property
    def at_once(self) -> int:
        """A factory's vector env has its own count, which may be more than one episode at a time needs."""
        return 1 if self._script.is_one_by_one else self.env.count

    def opening_for(self, seats: Seats) -> int:
        """The most random first moves that each player needs for games against an opponent to vary.

        Luck in the env or in a player varies them already, and random moves would then only blur the result.
        """
        is_drawn = self._script.stochastic or any(player.always_draws for player in seats.policies.values())
        if not seats.has_opponent or is_drawn or len(self._script.quota.numbers) <= seats.turns:
            return 0
        games = set()
        for number in range(_GAMES_TO_SEE_A_REPEAT):
            digest, length = self._try_game(seats, number)
            games.add(digest)
            if len(games) > 1:
                return 0
        moves_of_each = length // len(self.env.agents)
        return min(_LONGEST_OPENING, moves_of_each // 2)  # at least half of a short game is the players' own

    def _try_game(self, seats: Seats, number: int) -> tuple[bytes, int]:
        """A digest of all that the players saw, and the length. The seats are always those of the first game."""
        digest = hashlib.sha256()
        now = self.env.timestep

        def add_tick(_episode: int) -> None:
            due = now.due[: len(self.env.agents)].nonzero()[0]
            for array in (due, now.observation[due], now.pixels[due], now.reward[due]):
                digest.update(array.tobytes())

        how: dict[str, Any] = {"deterministic": True, "seats": lambda _: seats(0), "on_tick": add_tick, "at_once": 1}
        (game,) = play_episodes(self.env, seats.policies, Quota(range(number, number + 1)), self._script.seed, **how)
        return digest.digest(), game.length

    def play(self, seats: Seats, quota: Quota, **watching: Any) -> Iterator[Episode]:
        how = {"deterministic": not self._script.stochastic, "seats": seats, "opening": seats.opening, **watching}
        how |= {"at_once": self.at_once, "policy_seed": self._script.policy_seed}
        return play_episodes(self.env, seats.policies, quota, self._script.seed, **how)

    def take_seats(self, seats: Seats) -> None:
        self._seats = seats

    def choose_opening(self, _: None) -> int:
        return self.opening_for(self._seats)

    def take_opening(self, opening: int) -> None:
        self._seats.opening = opening

    def play_task(self, numbers: range) -> list[dict[str, Any]]:
        played = self.play(self._seats, Quota(numbers))
        return [vars(episode) for episode in sorted(played, key=lambda episode: episode.id)]

    def close(self) -> None:
        self._closing.close()


def play_in_workers(
    script: EvalSpec, config: WorkersConfig, seat: Callable[[EnvFacts], Seats], closing: ExitStack
) -> tuple[Seats, Iterator[Episode]]:
    """The episodes come in the order of their numbers."""
    errands = WorkerPool(config, len(script.quota.numbers), closing)
    share = {"count": -(-script.env.count // errands.count), "threads": script.env.threads or 1}
    stage = EvalRunner(script._replace(env=script.env.model_copy(update=share)))
    code = {f"The env factory of {script.env.id}": script.factory}
    errands.start(shipping.Payload(stage, [script.env.model_dump()], code, None if script.factory else script.env.id))
    found = errands.call_all("open")[0]
    spaces, count = tuple(map(Spaces.from_description, found["spaces"])), found["count"]
    seats = seat(EnvFacts(spaces, count, count * len(spaces), found["agents"], ""))
    errands.deliver("take_seats", shipping.Payload(seats, [], {"A policy": seats}, None))
    (seats.opening,) = errands.map("choose_opening", [None])
    errands.call_all("take_opening", seats.opening)
    numbers, steps = script.quota
    # Several rounds at once if there are many, since a round of a fast env takes less time than handing it over.
    rounds = 1 if steps else max(min(len(numbers) // (16 * errands.count), _EPISODES_OF_EACH_ERRAND) // count, 1)
    tasks = (numbers[first : first + rounds * count] for first in numbers[:: rounds * count])
    episodes = (Episode(**own) for played in errands.map("play_task", tasks) for own in played)
    return seats, script.quota.within(episodes)
