"""The champion, the pool of earlier ones, and what happens after each round."""

import logging
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from rollick.algos.policy_mapping import OpponentPool, PolicyMap, snapshot_name
from rollick.base.arrays import Doubles, NamedArrays, State
from rollick.base.seeds import derive_seed
from rollick.config.selfplay import SelfPlayConfig
from rollick.envs.env import Env
from rollick.policies.policy import Policy
from rollick.policies.simple import Noisy
from rollick.remote_learner.messages import RateChange
from rollick.training.policy_trainer import PolicyTrainer
from rollick.training.selfplay.arena import Arena, Interrupted
from rollick.training.selfplay.gate import Verdict, judge
from rollick.training.selfplay.ratings import RANDOM_PLAYER, Pairing, Rating, fit_ratings

_RATE_FACTORS = (1.0, 0.3, 0.1)


def chances_of(config: SelfPlayConfig, champion: int) -> list[float]:
    """Of the current policy, the random one, and each place in the pool. Champion n lies at n % pool."""
    weights, older = config.opponents, range(max(champion + 1 - config.pool, 0), champion)
    places = [0.0] * config.pool
    for number in older:
        places[number % config.pool] = weights.past / len(older)
    places[champion % config.pool] = weights.champion + (0 if older else weights.past)
    every = [weights.current, weights.random, *places]
    return [weight / sum(every) for weight in every]


def pool_of(config: SelfPlayConfig | None) -> OpponentPool | None:
    return OpponentPool(config.pool, config.noise, chances_of(config, 0)) if config else None


def arena_size(config: SelfPlayConfig, seats: int) -> int:
    """The games of one batch."""
    return math.ceil(config.gate.games.step / seats) * (seats + 1)


class GateGames(NamedTuple):
    """What a gate's games have shown. Nothing has changed yet."""

    verdict: Verdict | None
    """None if learning diverged, so that there was nothing to play."""
    pairings: list[Pairing]
    """For the ratings, if the candidate is stronger."""

    @property
    def decision(self) -> str:
        return self.verdict.decision if self.verdict else "diverged"

    @property
    def rolls_back(self) -> bool:
        return self.decision in ("weaker", "diverged")


class _LastGate(NamedTuple):
    """The gate at a stop. It only says what the checkpoint shows: a resumed run trains as if it had not been held."""

    decision: str
    iteration: int
    steps: int
    pairings: list[Pairing]


class League:
    """With a policy for each seat, a champion is all of them together. Champion 0 is the policy at the start."""

    def __init__(
        self, config: SelfPlayConfig, seed: int, learnings: Mapping[str, PolicyTrainer], table: PolicyMap, env: Env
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
        self._has_diverged = False
        self._last_gate: _LastGate | None = None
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
            remedy = "To go on, resume with a higher selfplay.gate.iterations.max"
            return f"{self._iterations:,} iterations have brought no stronger policy. {remedy}"
        return None

    def _snapshot(self, name: str, number: int) -> Policy:
        return self._table.policies[snapshot_name(name, number % self._config.pool)]

    @property
    def latest_champion(self) -> int:
        """It is one more than `champion`, the opponent in training, if the candidate won the gate at a stop."""
        has_won = self._last_gate is not None and self._last_gate.decision == "stronger"
        return self.champion + has_won

    def champion_weights(self, name: str) -> NamedArrays:
        """Of the latest champion."""
        if self.latest_champion > self.champion:
            return self._learnings[name].policy.weights()
        return self._snapshot(name, self.champion).weights()

    def crown(self, number: int) -> None:
        self.champion, self._iterations = number, 0
        for name, learning in self._learnings.items():
            self._snapshot(name, number).load_weights(learning.policy.weights())
            self._learner_states[name] = learning.pack_learner()

    def count_iteration(self, *, diverged: bool) -> None:
        self._iterations += 1
        self._has_diverged = diverged
        self._last_gate = None
        self.is_due |= diverged or self._config.gate.iterations.includes(self._iterations)

    @property
    def is_unjudged(self) -> bool:
        """Whether the candidate has learned since its last gate, and has none due."""
        is_between_gates = self._iterations > 0 and not self._config.gate.iterations.includes(self._iterations)
        return is_between_gates and self._last_gate is None

    def play_gate(self, interrupted: Callable[[], bool]) -> GateGames | None:
        """None if it was interrupted. Until `act_on`, it plays the same games again.

        The gate at a stop takes the place of the next regular one, and so has that one's share of `alpha`.
        """
        if self._has_diverged:
            return GateGames(None, [])
        seed = derive_seed(self._seed, "gate", self._gates)

        def play(first: int, count: int) -> tuple[Doubles, Doubles]:
            return self._play(self.champion, range(first, first + count), seed, control=True, interrupted=interrupted)

        try:
            verdict = judge(play, len(self._seats), self._config.gate, self._attempts)
            return GateGames(verdict, self._play_for_ratings(interrupted) if verdict.decision == "stronger" else [])
        except Interrupted:
            return None

    def act_on(self, games: GateGames, iteration: int, steps: int) -> dict[str, Any]:
        """Promotes or rolls back, and returns the gate's metrics."""
        challenged = self.champion
        self._gates += 1
        self.is_due = self._has_diverged = False
        if games.decision == "stronger":
            self._pairings += games.pairings
            self.ratings = fit_ratings(self._pairings)
            self._crowned.append([iteration, steps])
            self.crown(self.champion + 1)
        elif games.rolls_back:
            self._roll_back()
        outcome = f"; rolled back to champion {self.champion}" if games.rolls_back else ""
        logging.getLogger("rollick").info("%s%s", self._sentence(iteration, games), outcome)
        found = _evidence(games.verdict) if games.verdict else {}
        return {"gate/decision": games.decision, "gate/champion": challenged} | found

    def note_last_gate(self, games: GateGames, iteration: int, steps: int) -> None:
        self._last_gate = _LastGate(games.decision, iteration, steps, games.pairings)
        logging.getLogger("rollick").info("%s", self._sentence(iteration, games))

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

    def _play_for_ratings(self, interrupted: Callable[[], bool]) -> list[Pairing]:
        """Ratings come from games of their own, since the gate stops when its games look best."""
        number, sets = self.champion + 1, range(math.ceil(self._config.gate.games.min / len(self._seats)))
        pairings = []
        for other in sorted({RANDOM_PLAYER, max(number - self._config.pool, 0), self.champion}):
            seed = derive_seed(self._seed, "rating", number, other)
            results, _ = self._play(other, sets, seed, control=False, interrupted=interrupted)
            pairings.append(Pairing(number, other, float(np.sum(results + 1)) / 2, results.size))
        return pairings

    def _roll_back(self) -> None:
        self.rollbacks, self._iterations = self.rollbacks + 1, 0
        for name, learning in self._learnings.items():
            learning.policy.load_weights(self.champion_weights(name))
            learning.policy.version += 1
            learning.unpack_learner(self._learner_states[name])

    def _sentence(self, iteration: int, games: GateGames) -> str:
        text = f"gate     iteration {iteration:,}: {games.decision}"
        if verdict := games.verdict:
            found = max(verdict.stronger, verdict.weaker)
            text += f" (+{verdict.wins} ={verdict.draws} -{verdict.losses}, evidence {found:.3g} of {verdict.needed:g})"
        if games.decision == "stronger":
            elo, low, _ = self._latest_ratings()[self.latest_champion]
            text += f"; champion {self.latest_champion} has {elo:,.0f} ± {elo - low:,.0f} Elo"
        return text

    def _latest_ratings(self) -> dict[int, Rating]:
        return fit_ratings(self._pairings + self._last_gate.pairings) if self._last_gate else self.ratings

    def facts(self) -> dict[str, Any]:
        """The manifest's `selfplay`."""
        last, ratings, crowned = self._last_gate, self._latest_ratings(), list(self._crowned)
        if last and last.decision == "stronger":
            crowned.append([last.iteration, last.steps])
        rows = [
            {"champion": number, "iteration": iteration, "steps": steps}
            | dict(zip(Rating._fields, ratings.get(number, (None,) * 3), strict=True))
            for number, (iteration, steps) in enumerate(crowned)
        ]
        # Champion 0 has won nothing, so it is the best only if games have shown it.
        has_lost = last is not None and last.decision == "weaker"
        best = "champion" if self.latest_champion or has_lost else "candidate"
        return {"champion": self.latest_champion, "ratings": rows, "last_gate": last and last.decision, "best": best}

    def _kept(self) -> range:
        return range(max(self.champion + 1 - self._config.pool, 0), self.champion + 1)

    def state_dict(self) -> State:
        counts = {"champion": self.champion, "rollbacks": self.rollbacks, "gates": self._gates}
        last = self._last_gate
        return {
            **counts,
            "last_gate": last and last._asdict() | {"pairings": [list(pairing) for pairing in last.pairings]},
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
        if last := state.get("last_gate"):  # format 1 has none
            self._last_gate = _LastGate(**last | {"pairings": list(map(Pairing._make, last["pairings"]))})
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
