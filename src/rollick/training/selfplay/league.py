"""The champion, the pool of earlier ones, and what happens after each round."""

import logging
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from rollick.algos.policy_mapping import OpponentPool, PolicyMap, snapshot_name
from rollick.base.arrays import Doubles, NamedArrays
from rollick.base.seeds import derive_seed
from rollick.config.selfplay import SelfPlayConfig
from rollick.envs.env import Env
from rollick.policies.policy import Policy
from rollick.policies.simple import Noisy
from rollick.remote_learner.messages import RateChange
from rollick.runs import trees
from rollick.runs.checkpoint import Checkpoint
from rollick.training.policy_checkpoint import file_of, pack_learner, unpack_learner
from rollick.training.policy_trainer import PolicyTrainer
from rollick.training.remote_policy_trainer import RemotePolicyTrainer
from rollick.training.selfplay.gate import Arena, Interrupted, Verdict, judge
from rollick.training.selfplay.ratings import RANDOM_PLAYER, Pairing, Rating, fit_ratings

CHAMPION_FILE = "champion.safetensors"
_LEAGUE_FILE = "league.safetensors"
_RATE_FACTORS = (1.0, 0.3, 0.1)
_DECISIONS = {
    "stronger": "stronger than the champion",
    "weaker": "weaker than the champion",
    "mixed": "stronger than the champion overall, but worse in one seat",
    "undecided": "no clear difference from the champion",
    "diverged": "learning diverged",
}


def chances_of(config: SelfPlayConfig, champion: int) -> list[float]:
    """Of meeting the current policy, the random one, and each place in the pool. Champion n lies at n % pool."""
    weights = config.opponents
    older = range(max(champion + 1 - config.pool, 0), champion)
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
    """The gate at a stop. It only says what the checkpoint shows: a resumed run trains as if it had not run."""

    decision: str
    iteration: int
    steps: int
    pairings: list[Pairing]


class League:
    """The candidate is the policy in training. The champion is the last candidate that passed the gate.

    Champion 0 is the policy at the start. With a policy for each agent, a champion is all of them together.
    """

    champion = rollbacks = 0
    is_due = False
    """Whether a gate must run before the next iteration."""
    _gates = 0
    _iterations = 0
    """Since the last promotion or rollback."""
    _has_diverged = False
    _last_gate: _LastGate | None = None

    def __init__(
        self, config: SelfPlayConfig, seed: int, trainers: Mapping[str, PolicyTrainer], policy_map: PolicyMap, env: Env
    ) -> None:
        assert policy_map.match is not None
        self._config = config
        self._seed = seed
        self._trainers = trainers
        self._policy_map = policy_map
        self._seats, self._sides = policy_map.match.rotating, policy_map.match.opponents
        gate = config.gate
        players = {
            name: Noisy(_without_noise(policy), gate.noise, greedy=gate.greedy, opening=gate.opening)
            for name, policy in policy_map.policies.items()
        }
        self._attempts = len(config.learning_rates or _RATE_FACTORS)
        self._arena = Arena(env, players, self._seats)
        self._promoted_at = [[0, 0]]  # each champion's iteration and steps
        self._learner_states: dict[str, bytes] = {}
        self._pairings: list[Pairing] = []
        self.ratings: dict[int, Rating] = {}
        for trainer in trainers.values():
            trainer.learner.adjust_rate = lambda scheduled: self._rate_change().apply(scheduled)
            if isinstance(trainer, RemotePolicyTrainer):
                trainer.rate_change = self._rate_change

    def _rate_change(self) -> RateChange:
        attempt = min(self.rollbacks, self._attempts - 1)
        rates = self._config.learning_rates
        return RateChange(fixed=rates[attempt]) if rates else RateChange(factor=_RATE_FACTORS[attempt])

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
        return self._policy_map.policies[snapshot_name(name, number % self._config.pool)]

    @property
    def latest_champion(self) -> int:
        """It is one more than `champion`, the opponent in training, if the candidate won the gate at a stop."""
        has_won = self._last_gate is not None and self._last_gate.decision == "stronger"
        return self.champion + has_won

    def champion_weights(self, name: str) -> NamedArrays:
        """Of the latest champion."""
        if self.latest_champion > self.champion:
            return self._trainers[name].policy.weights()
        return self._snapshot(name, self.champion).weights()

    def promote(self, number: int) -> None:
        """Makes the candidate the champion of this number."""
        self.champion = number
        self._iterations = 0
        for name, trainer in self._trainers.items():
            self._snapshot(name, number).load_weights(trainer.policy.weights())
            self._learner_states[name] = pack_learner(trainer)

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
            self._promoted_at.append([iteration, steps])
            self.promote(self.champion + 1)
        elif games.rolls_back:
            self._roll_back()
        outcome = f"; rolled back to champion {self.champion}" if games.rolls_back else ""
        logging.getLogger("rollick").info("%s%s", self._sentence(iteration, games), outcome)
        evidence = _metrics_of(games.verdict) if games.verdict else {}
        return {"gate/decision": games.decision, "gate/champion": challenged} | evidence

    def note_last_gate(self, games: GateGames, iteration: int, steps: int) -> None:
        self._last_gate = _LastGate(games.decision, iteration, steps, games.pairings)
        logging.getLogger("rollick").info("%s", self._sentence(iteration, games))

    def metrics(self) -> dict[str, Any]:
        rating = self.ratings.get(self.champion, (None,) * 3)
        rated = dict(zip(("selfplay/elo", "selfplay/elo_low", "selfplay/elo_high"), rating, strict=True))
        return rated | {"selfplay/champion": self.champion, "selfplay/rollbacks": self.rollbacks}

    def _play(self, other: int, sets: range, seed: int, **options: Any) -> tuple[Doubles, Doubles]:
        """The candidate does not explore meanwhile, since champions do not."""
        candidate, random_side, *pool = self._sides
        opponent = random_side if other == RANDOM_PLAYER else pool[other % len(pool)]
        with ExitStack() as restoring:
            for trainer in self._trainers.values():
                restoring.callback(setattr, trainer.policy, "exploration", trainer.policy.exploration)
                trainer.policy.exploration = 0.0
            return self._arena.play(candidate, opponent, sets, seed, **options)

    def _play_for_ratings(self, interrupted: Callable[[], bool]) -> list[Pairing]:
        """Ratings come from games of their own, since the gate stops when its games look best."""
        number = self.champion + 1
        sets = range(math.ceil(self._config.gate.games.min / len(self._seats)))
        pairings = []
        for other in sorted({RANDOM_PLAYER, max(number - self._config.pool, 0), self.champion}):
            seed = derive_seed(self._seed, "rating", number, other)
            results, _ = self._play(other, sets, seed, control=False, interrupted=interrupted)
            pairings.append(Pairing(number, other, float(np.sum(results + 1)) / 2, results.size))
        return pairings

    def _roll_back(self) -> None:
        self.rollbacks += 1
        self._iterations = 0
        for name, trainer in self._trainers.items():
            trainer.policy.load_weights(self.champion_weights(name))
            trainer.policy.version += 1
            unpack_learner(trainer, self._learner_states[name])

    def _sentence(self, iteration: int, games: GateGames) -> str:
        text = f"gate     iteration {iteration:,}: {_DECISIONS[games.decision]}"
        if verdict := games.verdict:
            p_value = 1 / max(verdict.stronger, verdict.weaker, 1)  # see gate.py
            text += f" (won {verdict.wins}, drew {verdict.draws}, lost {verdict.losses}; "
            text += f"p = {p_value:.2g}, and a decision needs {1 / verdict.needed:.2g} or less)"
        if games.decision == "stronger":
            elo, low, _ = self._latest_ratings()[self.latest_champion]
            text += f"; champion {self.latest_champion} has {elo:,.0f} ± {elo - low:,.0f} Elo"
        return text

    def _latest_ratings(self) -> dict[int, Rating]:
        return fit_ratings(self._pairings + self._last_gate.pairings) if self._last_gate else self.ratings

    def facts(self) -> dict[str, Any]:
        """The manifest's `selfplay`."""
        last = self._last_gate
        ratings = self._latest_ratings()
        promoted_at = list(self._promoted_at)
        if last and last.decision == "stronger":
            promoted_at.append([last.iteration, last.steps])
        rows = [
            {"champion": number, "iteration": iteration, "steps": steps}
            | dict(zip(Rating._fields, ratings.get(number, (None,) * 3), strict=True))
            for number, (iteration, steps) in enumerate(promoted_at)
        ]
        # Champion 0 has won nothing, so it is the best only if games have shown it.
        has_lost = last is not None and last.decision == "weaker"
        best = "champion" if self.latest_champion or has_lost else "candidate"
        return {"champion": self.latest_champion, "ratings": rows, "last_gate": last and last.decision, "best": best}

    def _pool(self, name: str) -> list[Policy]:
        """The champions that are kept, oldest first."""
        oldest = max(self.champion + 1 - self._config.pool, 0)
        return [self._snapshot(name, number) for number in range(oldest, self.champion + 1)]

    def pack(self) -> dict[str, bytes]:
        """The league's files in a checkpoint."""
        last = self._last_gate
        state = {
            "champion": self.champion,
            "rollbacks": self.rollbacks,
            "gates": self._gates,
            "last_gate": last and last._asdict() | {"pairings": [list(pairing) for pairing in last.pairings]},
            "iterations": self._iterations,
            "is_due": self.is_due,
            "crowned": self._promoted_at,
            "pairings": [list(pairing) for pairing in self._pairings],
            "learners": self._learner_states,
            "pool": {name: [policy.weights() for policy in self._pool(name)] for name in self._trainers},
        }
        files = {_LEAGUE_FILE: trees.pack(state)}
        for name in self._trainers:
            files[file_of(name, CHAMPION_FILE)] = trees.pack_arrays(self.champion_weights(name))
        return files

    def unpack(self, saved: Checkpoint) -> None:
        with saved.interpreting():
            state = trees.unpack(saved.contents[_LEAGUE_FILE])
            self.champion, self.rollbacks = int(state["champion"]), int(state["rollbacks"])
            self._gates, self._iterations = int(state["gates"]), int(state["iterations"])
            self.is_due = bool(state["is_due"])
            self._promoted_at = state["crowned"]
            self._pairings = list(map(Pairing._make, state["pairings"]))
            self.ratings = fit_ratings(self._pairings)
            if last := state.get("last_gate"):  # format 1 has none
                self._last_gate = _LastGate(**last | {"pairings": list(map(Pairing._make, last["pairings"]))})
            for name in self._trainers:
                self._learner_states[name] = state["learners"][name]
                for policy, weights in zip(self._pool(name), state["pool"][name], strict=True):
                    policy.load_weights(weights)


def _without_noise(policy: Policy) -> Policy:
    return policy.inner if isinstance(policy, Noisy) else policy


def _metrics_of(verdict: Verdict) -> dict[str, float]:
    counts = {f"gate/{name}": getattr(verdict, name) for name in ("wins", "draws", "losses")}
    tests = {f"gate/evidence_{name}": getattr(verdict, name) for name in ("stronger", "weaker", "seat_worse", "needed")}
    return counts | tests | {f"gate/seat_{seat}_gain": gain for seat, gain in enumerate(verdict.seat_gains)}
