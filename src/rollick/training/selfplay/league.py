"""The champion, the pool of earlier ones, and what happens after each round."""

import logging
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from rollick.algos.cast import Pool, Table, snapshot_name
from rollick.base.arrays import Doubles, NamedArrays, State
from rollick.base.seeds import derive_seed
from rollick.envs.env import Env
from rollick.placement.remote.messages import RateChange
from rollick.policies.policy import Policy
from rollick.policies.simple import Noisy
from rollick.training.learning import Learning
from rollick.training.selfplay.arena import Arena, Interrupted
from rollick.training.selfplay.config import SelfPlayConfig
from rollick.training.selfplay.gate import Verdict, judge
from rollick.training.selfplay.ratings import RANDOM_PLAYER, Pairing, Rating, fit_ratings

_RATE_FACTORS = (1.0, 0.3, 0.1)
_OUTCOMES = {"stronger": "promoted", "weaker": "rolled back", "diverged": "rolled back"}


def chances_of(config: SelfPlayConfig, champion: int) -> list[float]:
    """Of the current policy, the random one, and each place in the pool. Champion n lies at n % pool."""
    weights, older = config.opponents, range(max(champion + 1 - config.pool, 0), champion)
    places = [0.0] * config.pool
    for number in older:
        places[number % config.pool] = weights.past / len(older)
    places[champion % config.pool] = weights.champion + (0 if older else weights.past)
    every = [weights.current, weights.random, *places]
    return [weight / sum(every) for weight in every]


def pool_of(config: SelfPlayConfig | None) -> Pool | None:
    return Pool(config.pool, config.noise, chances_of(config, 0)) if config else None


def arena_size(config: SelfPlayConfig, seats: int) -> int:
    """The games of one batch."""
    return math.ceil(config.gate.games.step / seats) * (seats + 1)


class League:
    """With a policy for each seat, a champion is all of them together. Champion 0 is the policy at the start."""

    def __init__(
        self, config: SelfPlayConfig, seed: int, learnings: Mapping[str, Learning], table: Table, env: Env
    ) -> None:
        assert table.match is not None
        self._config, self._seed, self._learnings, self._table = config, seed, learnings, table
        self._seats, self._sides = table.match.rotating, table.match.opponents
        gate = config.gate
        contenders = {
            name: Noisy(_bare(policy), gate.noise, greedy=gate.greedy, opening=gate.opening)
            for name, policy in table.policies.items()
        }
        self._attempts, self.is_due = len(config.learning_rates or _RATE_FACTORS), False
        self._arena = Arena(env, contenders, self._seats)
        self.champion = self.rollbacks = self._gates = self._iterations = 0
        self._crowned: list[list[int]] = [[0, 0]]  # each champion's iteration and steps
        self._learner_states: dict[str, bytes] = {}
        self._pairings: list[Pairing] = []
        self.ratings: dict[int, Rating] = {}
        for learning in learnings.values():
            learning.change_rate_by(self._rate_change)

    def _rate_change(self) -> RateChange:
        if listed := self._config.learning_rates:
            return RateChange(fixed=listed[min(self.rollbacks, len(listed) - 1)])
        return RateChange(factor=_RATE_FACTORS[min(self.rollbacks, len(_RATE_FACTORS) - 1)])

    @property
    def chances(self) -> list[float]:
        return chances_of(self._config, self.champion)

    def describe(self) -> str:
        """The shares, since a weight that was not given keeps its default, which is easy to overlook."""
        weights = self._config.opponents.model_dump()
        shares = (f"{name} {100 * (weight / sum(weights.values())):.3g}%" for name, weight in weights.items())
        return f"against {', '.join(shares)}"

    @property
    def ended_because(self) -> str | None:
        if self.rollbacks >= self._attempts:
            return "each learning rate has ended in a rollback. To go on, resume with more selfplay.learning_rates"
        if self._iterations >= self._config.gate.iterations.max and not self.is_due:
            mend = "To go on, resume with a higher selfplay.gate.iterations.max"
            return f"{self._iterations:,} iterations have brought no stronger policy. {mend}"
        return None

    def _snapshot(self, name: str, number: int) -> Policy:
        return self._table.policies[snapshot_name(name, number % self._config.pool)]

    def champion_weights(self, name: str) -> NamedArrays:
        return self._snapshot(name, self.champion).weights()

    def crown(self, number: int) -> None:
        self.champion, self._iterations = number, 0
        for name, learning in self._learnings.items():
            self._snapshot(name, number).load_weights(learning.policy.weights())
            self._learner_states[name] = learning.pack_learner()

    def count_iteration(self, *, diverged: bool) -> None:
        self._iterations += 1
        self.is_due |= diverged or self._config.gate.iterations.includes(self._iterations)

    def hold_gate(
        self, iteration: int, steps: int, diverged: bool, drop_rows: Callable[[], None], interrupted: Callable[[], bool]
    ) -> dict[str, Any]:
        """Returns its metrics. If it is interrupted it stays due, and will play the same games again."""
        seed, challenged = derive_seed(self._seed, "gate", self._gates), self.champion

        def play(first: int, count: int) -> tuple[Doubles, Doubles]:
            return self._play(challenged, range(first, first + count), seed, control=True, interrupted=interrupted)

        try:
            verdict = None if diverged else judge(play, len(self._seats), self._config.gate, self._attempts)
        except Interrupted:
            return {}
        self._gates, self.is_due, decision = self._gates + 1, False, verdict.decision if verdict else "diverged"
        if decision == "stronger":
            self._promote(iteration, steps)
        elif decision in ("weaker", "diverged"):
            self._roll_back()
            drop_rows()
        logging.getLogger("rollick").info("%s", self._sentence(iteration, decision, verdict))
        return {"gate/decision": decision, "gate/champion": challenged} | (_evidence(verdict) if verdict else {})

    def metrics(self) -> dict[str, Any]:
        rating = self.ratings.get(self.champion, (None,) * 3)
        rated = dict(zip(("selfplay/elo", "selfplay/elo_low", "selfplay/elo_high"), rating, strict=True))
        return rated | {"selfplay/champion": self.champion, "selfplay/rollbacks": self.rollbacks}

    def _side(self, number: int) -> Any:
        return self._sides[1 if number == RANDOM_PLAYER else 2 + number % self._config.pool]

    def _play(self, other: int, sets: range, seed: int, **options: Any) -> tuple[Doubles, Doubles]:
        """The candidate does not explore meanwhile, since champions do not."""
        with ExitStack() as restoring:
            for learning in self._learnings.values():
                restoring.callback(setattr, learning.policy, "exploration", learning.policy.exploration)
                learning.policy.exploration = 0.0
            return self._arena.play(self._sides[0], self._side(other), sets, seed, **options)

    def _promote(self, iteration: int, steps: int) -> None:
        """Ratings come from games of their own, since the gate stops when its games look best."""
        number, sets = self.champion + 1, range(math.ceil(self._config.gate.games.min / len(self._seats)))
        for other in sorted({RANDOM_PLAYER, max(number - self._config.pool, 0), self.champion}):
            seed = derive_seed(self._seed, "rating", number, other)
            results, _ = self._play(other, sets, seed, control=False)
            self._pairings.append(Pairing(number, other, float(np.sum(results + 1)) / 2, results.size))
        self.ratings = fit_ratings(self._pairings)
        self._crowned.append([iteration, steps])
        self.crown(number)

    def _roll_back(self) -> None:
        self.rollbacks, self._iterations = self.rollbacks + 1, 0
        for name, learning in self._learnings.items():
            learning.policy.load_weights(self.champion_weights(name))
            learning.policy.version += 1
            learning.unpack_learner(self._learner_states[name])

    def _sentence(self, iteration: int, decision: str, verdict: Verdict | None) -> str:
        text = f"gate     iteration {iteration:,}: {decision}"
        if verdict:
            found = max(verdict.stronger, verdict.weaker)
            text += f" (+{verdict.wins} ={verdict.draws} -{verdict.losses}, evidence {found:.3g} of {verdict.needed:g})"
        if decision == "stronger":
            elo, low, _ = self.ratings[self.champion]
            return f"{text}; champion {self.champion} has {elo:,.0f} ± {elo - low:,.0f} Elo"
        return f"{text}; {_OUTCOMES[decision]} to champion {self.champion}" if decision in _OUTCOMES else text

    def facts(self) -> dict[str, Any]:
        """The manifest's `selfplay`."""
        rows = [
            {"champion": number, "iteration": iteration, "steps": steps}
            | dict(zip(Rating._fields, self.ratings.get(number, (None,) * 3), strict=True))
            for number, (iteration, steps) in enumerate(self._crowned)
        ]
        return {"champion": self.champion, "ratings": rows}

    def _kept(self) -> range:
        return range(max(self.champion + 1 - self._config.pool, 0), self.champion + 1)

    def state_dict(self) -> State:
        counts = {"champion": self.champion, "rollbacks": self.rollbacks, "gates": self._gates}
        return {
            **counts,
            "iterations": self._iterations,
            "is_due": self.is_due,
            "crowned": self._crowned,
            "pairings": [list(pairing) for pairing in self._pairings],
            "learners": self._learner_states,
            "pool": {
                name: [self._snapshot(name, number).weights() for number in self._kept()] for name in self._learnings
            },
        }

    def load_state_dict(self, state: State) -> None:
        self.champion, self.rollbacks, self._gates, self._iterations = (
            int(state[key]) for key in ("champion", "rollbacks", "gates", "iterations")
        )
        self._crowned, self._pairings = state["crowned"], list(map(Pairing._make, state["pairings"]))
        self.ratings, self.is_due = fit_ratings(self._pairings), bool(state["is_due"])
        for name in self._learnings:
            self._learner_states[name] = state["learners"][name]
            for number, weights in zip(self._kept(), state["pool"][name], strict=True):
                self._snapshot(name, number).load_weights(weights)


def _bare(policy: Policy) -> Policy:
    return policy.inner if isinstance(policy, Noisy) else policy


def _evidence(verdict: Verdict) -> dict[str, float]:
    counts = {f"gate/{name}": getattr(verdict, name) for name in ("wins", "draws", "losses")}
    found = {f"gate/evidence_{name}": getattr(verdict, name) for name in ("stronger", "weaker", "seat_worse", "needed")}
    return counts | found | {f"gate/seat_{seat}_gain": gain for seat, gain in enumerate(verdict.seat_gains)}
