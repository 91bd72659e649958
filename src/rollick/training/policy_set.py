"""A run's policies: those that are trained, those that are frozen, and in self-play the league."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.policy_mapping import Entry, Frozen, PolicyMapping, PolicySpec, Recipe, build_policy_map
from rollick.algos.registry import find_algorithm
from rollick.base.errors import InputError, did_you_mean
from rollick.base.passwords import without_secrets
from rollick.base.trust import NamedCode
from rollick.config.policy_configs import recipe_for
from rollick.config.run import Config
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import stored_settings
from rollick.data.segment import SegmentShape
from rollick.runs import trees
from rollick.runs.checkpoint import POLICY, Checkpoint
from rollick.training import policy_checkpoint
from rollick.training.policy_checkpoint import file_of
from rollick.training.policy_trainer import PolicyTrainer
from rollick.training.remote_policy_trainer import RemotePolicyTrainer
from rollick.training.selfplay.league import CHAMPION_FILE, League, pool_of
from rollick.training.stored import open_frozen, stored_copy


def policy_mapping_of(config: Config, saved: Checkpoint | None, trust_code: bool) -> PolicyMapping:
    values = ConfigSource(config.model_dump())
    entries = {}
    for name, policy in config.policies.items():
        frozen: Frozen | None = None
        if policy.frozen is not None:
            if saved and stored_settings(saved).get("policies", name, "frozen") == policy.frozen:
                frozen = stored_copy(saved, name, trust_code)
            frozen = frozen or open_frozen(policy.frozen, f"policies.{name}.frozen", trust_code)
        patterns = policy.agents or ([] if config.policy_mapping else [name])
        entries[name] = Entry(patterns, recipe_for(values, name), frozen)
    default = Recipe(type(find_algorithm(config.algo.name)), config.algo, config.net)
    return PolicyMapping(default, entries, config.policy_mapping, pool_of(config.selfplay), config.seed)


class PolicySet:
    """`trainers` has a PolicyTrainer for each trained policy. `policy_map` has all that act, opponents too."""

    league: League | None = None

    def __init__(
        self,
        config: Config,
        specs: Mapping[str, PolicySpec],
        agents: Sequence[str],
        setup_for: Callable[[PolicySpec], Setup],
        closing: ExitStack,
    ) -> None:
        self.specs = specs
        self.agents = agents
        self._turns = config.turns
        trained = {name: spec for name, spec in specs.items() if spec.frozen is None}
        if config.data and len(trained) > 1:
            raise InputError(f"data applies to a run that trains one policy, but this trains {', '.join(trained)}.")
        self._order = (config.turns and config.turns.order) or list(trained)
        if unknown := [name for name in self._order if name not in trained]:
            hint = did_you_mean(unknown[0], trained)
            raise InputError(f"turns.order names {unknown[0]}, which is no policy that is trained.{hint}")
        if idle := [name for name in trained if name not in self._order]:
            raise InputError(f"turns.order leaves out {idle[0]}, which would never learn. Add it, or make it frozen.")
        kind = RemotePolicyTrainer if config.learner.url else PolicyTrainer
        self.trainers = {
            name: kind(name, spec.recipe.algorithm(), setup_for(spec), closing) for name, spec in trained.items()
        }
        self.remote_trainers = [one for one in self.trainers.values() if isinstance(one, RemotePolicyTrainer)]
        run = secrets.token_hex(8)  # new at each start, so that nothing that a server kept can be taken for ours
        for trainer in self.remote_trainers:
            trainer.connect(config.learner, run, closing)
        pool = pool_of(config.selfplay)
        self.policy_map = build_policy_map(specs, agents, pool, lambda name: self.trainers[name].policy, threads=0)
        self.is_trained = np.array([name in trained for name in self.policy_map.policies])
        """By a policy's index in the table."""

    @property
    def shapes(self) -> dict[str, SegmentShape]:
        return {name: trainer.learner.segment_shape for name, trainer in self.trainers.items()}

    @property
    def opponent_chances(self) -> Sequence[float]:
        return self.league.chances if self.league else ()

    def agents_of(self, name: str) -> list[str]:
        return [self.agents[index] for index in self.specs[name].agents]

    def trainers_in_turn(self, iteration: int) -> list[PolicyTrainer]:
        """Those that learn after so many iterations: all, unless the config has `turns`."""
        if not self._turns:
            return list(self.trainers.values())
        turn = iteration // self._turns.iterations
        return [self.trainers[self._order[turn % len(self._order)]]]

    def begin(self) -> None:
        """At the start of a new run."""
        for trainer in self.trainers.values():
            trainer.algorithm.begin(trainer.setup, trainer.learner, trainer.buffer)
        if self.league:
            self.league.promote(0)

    def prepare(self, steps: int) -> None:
        """Before the policies act. A learner sets its policy's exploration here."""
        for trainer in self.trainers.values():
            trainer.learner.prepare(steps)

    def facts(self) -> dict[str, Any]:
        """The manifest's keys. Each policy names its files, so that readers need not know how they are named."""
        entries = {}
        for name, spec in self.specs.items():
            if name in self.trainers:
                entry = policy_checkpoint.manifest_entry(self.trainers[name])
                if self.league:
                    entry["files"]["champion"] = file_of(name, CHAMPION_FILE)
            else:
                policy = self.policy_map.policies[name]
                files = {"weights": file_of(name, POLICY)} if isinstance(spec.frozen, Mapping) else {}
                entry = {"version": policy.version, "frozen": True, "files": files, "description": policy.describe()}
            if "net" in entry["description"]:
                entry["description"] = entry["description"] | without_secrets({"net": entry["description"]["net"]})
            entries[name] = entry | {"agents": self.agents_of(name)}
        return {"policies": entries} | ({"selfplay": self.league.facts()} if self.league else {})

    def pack(self) -> dict[str, bytes]:
        contents = self.league.pack() if self.league else {}
        for name, spec in self.specs.items():
            if name in self.trainers:
                contents |= policy_checkpoint.pack(self.trainers[name])
            elif isinstance(spec.frozen, Mapping):  # it is from a run, and so has weights
                contents[file_of(name, POLICY)] = trees.pack_arrays(self.policy_map.policies[name].weights())
        return contents

    def pieces(self) -> dict[str, Callable[[], bytes]]:
        by_policy = map(policy_checkpoint.pieces, self.trainers.values())
        return {name: make for pieces in by_policy for name, make in pieces.items()}

    def unpack(self, saved: Checkpoint, *, same_task: bool) -> list[str]:
        """Returns the pieces that it loaded."""
        before = saved.trained_policies()
        if sorted(before) != sorted(self.trainers):
            raise InputError(
                f"This run trains {', '.join(before)}, and cannot go on with {', '.join(self.trainers)}. Start a "
                "new run; init_from=RUN takes over the policies of the same names."
            )
        loaded = []
        for trainer in self.trainers.values():
            loaded += policy_checkpoint.unpack(trainer, saved, same_task=same_task)
        if self.league:
            self.league.unpack(saved)
        return loaded

    def code_of_networks(self, *, frozen_too: bool) -> list[NamedCode]:
        """Under the keys by which `load` asks whether a policy's code is trusted."""
        sections = []
        for name, spec in self.specs.items():
            if spec.frozen is None:
                sections.append({"algo": spec.recipe.algo.model_dump(), "net": spec.recipe.net.model_dump()})
            elif frozen_too:
                sections.append({"net": self.policy_map.policies[name].describe().get("net", {})})
        return [code for section in sections for code in ConfigSource(section).named_code()]

    def describe(self) -> dict[str, str]:
        """Lines for the start of a run."""
        first = next(iter(self.trainers.values()))
        lines = first.buffer.describe() | first.learner.describe()
        if self.remote_trainers:
            lines["learner"] = self.remote_trainers[0].remote.describe()
        if self.league:
            lines["selfplay"] = self.league.describe()
        if len(self.specs) == 1 == len(self.agents):
            return lines
        for name, spec in self.specs.items():
            agents = self.agents_of(name)
            text = ", ".join(agents) if len(agents) < 5 else f"{agents[0]} and {len(agents) - 1:,} more"
            if spec.frozen is not None:
                text += f": frozen ({spec.frozen if isinstance(spec.frozen, str) else 'from a run'})"
            elif len(self.trainers) > 1:
                lines.pop("network", None)
                text += f": {spec.recipe.algo.name}, {self.trainers[name].learner.describe().get('network', 'custom')}"
            lines[f"policy   {name}"] = f"plays {text}"
        return lines
