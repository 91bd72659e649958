"""A run's policies: those that learn, those that are frozen, and in self-play the league."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.policy_mapping import Entry, PolicyMapping, PolicySpec, Recipe, lay_table, pick_policy
from rollick.algos.registry import find_algorithm
from rollick.base.errors import Diverged, InputError, did_you_mean
from rollick.base.passwords import without_secrets
from rollick.config.policy_configs import recipe_for
from rollick.config.run import Config
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import stored_layer
from rollick.data.segment import Segment, SegmentShape
from rollick.remote_learner.errors import ServerFailure
from rollick.runs import trees
from rollick.runs.checkpoint import POLICY, Checkpoint
from rollick.training.policy_trainer import PolicyTrainer, file_of
from rollick.training.selfplay.league import League, pool_of
from rollick.training.stored import open_frozen, own_copy

_LEAGUE, _CHAMPION = "league.safetensors", "champion.safetensors"


def policy_mapping_of(config: Config, saved: Checkpoint | None, trust_code: bool) -> PolicyMapping:
    values, entries = ConfigSource(config.model_dump()), {}
    for name, own in config.policies.items():
        frozen = None
        if own.frozen is not None:
            is_as_saved = saved and stored_layer(saved).get("policies", name, "frozen") == own.frozen
            frozen = own_copy(saved, name, trust_code) if saved and is_as_saved else None
            frozen = frozen or open_frozen(own.frozen, f"policies.{name}.frozen", trust_code)  # type: ignore[assignment]
        patterns = own.agents or ([] if config.policy_mapping else [name])
        entries[name] = Entry(patterns, recipe_for(values, name), frozen)
    default = Recipe(type(find_algorithm(config.algo.name)), config.algo, config.net)
    return PolicyMapping(default, entries, config.policy_mapping, pool_of(config.selfplay), config.seed)


class MultiAgentLearner:
    league: League | None = None

    def __init__(
        self,
        config: Config,
        roles: Mapping[str, PolicySpec],
        agents: Sequence[str],
        setup_for: Callable[[PolicySpec], Setup],
        closing: ExitStack,
    ) -> None:
        self.roles, self.agents, self._turns = roles, agents, config.turns
        trained = {name: role for name, role in roles.items() if role.frozen is None}
        if config.data and len(trained) > 1:
            raise InputError(f"data applies to a run that trains one policy, but this trains {', '.join(trained)}.")
        self._order = (config.turns and config.turns.order) or list(trained)
        for name in (name for name in self._order if name not in trained):
            raise InputError(
                f"turns.order names {name}, which is no policy that is trained.{did_you_mean(name, trained)}"
            )
        for name in (name for name in trained if name not in self._order):
            raise InputError(f"turns.order leaves out {name}, which would never learn. Add it, or make it frozen.")
        self.learnings = {
            name: PolicyTrainer(name, role.recipe.algorithm(), setup_for(role), closing)
            for name, role in trained.items()
        }
        if config.learner.url:
            run = secrets.token_hex(8)  # new at each start, so that nothing that a server kept can be taken for ours
            for learning in self.learnings.values():
                learning.connect(config.learner, run, closing)
        pool = pool_of(config.selfplay)
        self.table = lay_table(roles, agents, pool, lambda name: self.learnings[name].policy, threads=0)
        self.is_learner = np.array([name in trained for name in self.table.policies])
        """By a policy's number in the table."""

    @property
    def shapes(self) -> dict[str, SegmentShape]:
        return {name: learning.learner.segment_shape for name, learning in self.learnings.items()}

    def policy_trainer_in(self, iteration: int) -> dict[str, PolicyTrainer]:
        """Those whose turn it is, after so many iterations."""
        if not self._turns:
            return self.learnings
        name = self._order[iteration // self._turns.iterations % len(self._order)]
        return {name: self.learnings[name]}

    def learn(
        self, segments: Mapping[str, list[Segment]], steps: int, interrupted: Callable[[], bool] = lambda: False
    ) -> tuple[dict[str, float], int, bool] | None:
        """The metrics, the gradient steps, and whether learning diverged. None if all were only warming up.

        After a ServerFailure every learner is as the iteration found it. `interrupted` ends the wait for a server.
        """
        metrics: dict[str, float] = {}
        gradient_steps, have_learned = 0, list[PolicyTrainer]()
        for name, own in segments.items():
            learning = self.learnings[name]
            if learning.learner.needs_warm_up and any(segment.steps() for segment in own):
                learning.warm_up(own)
                continue
            have_learned.append(learning)
            try:
                learned, count = learning.learn(own, steps, interrupted)
            except ServerFailure:
                for begun in have_learned:
                    begun.undo()
                raise
            except Diverged:
                if not self.league:
                    raise
                learning.drop_batches()
                return self._transfers(), gradient_steps, True
            gradient_steps += count
            prefix = f"policy/{name}/learn" if len(self.learnings) > 1 else "learn"
            metrics |= {f"{prefix}/{key}": value for key, value in learned.items()}
        return (self._transfers() | metrics, gradient_steps, False) if have_learned else None

    def _transfers(self) -> dict[str, float]:
        """The times and sizes of the requests to a server, summed over the policies."""
        each = [learning.remote.take_metrics() for learning in self.learnings.values() if learning.remote]
        return {name: sum(own[name] for own in each) for name in each[0]} if each else {}

    def start(self, source: Checkpoint) -> None:
        """Each takes `init_from`'s policy of its name, or else its first agent's, or else the only one."""
        theirs = {name: source.policy(name).agents for name in source.trained_policies()}
        for name, learning in self.learnings.items():
            agent = self.agents[self.roles[name].agents[0]]
            if (found := pick_policy(theirs, name, agent)) is None:
                raise InputError(
                    f"none of that run's policies ({', '.join(theirs)}) is called {name} or played {agent}."
                )
            learning.take_weights(source, found)

    def begin(self) -> None:
        for learning in self.learnings.values():
            learning.begin()
        if self.league:
            self.league.crown(0)

    def _frozen_weights(self) -> dict[str, Any]:
        return {
            name: self.table.policies[name] for name, role in self.roles.items() if isinstance(role.frozen, Mapping)
        }

    def facts(self) -> dict[str, Any]:
        """The manifest's keys. Each policy names its files, so that readers need not know how they are named."""
        entries = {}
        for name, role in self.roles.items():
            policy, entry = self.table.policies[name], dict[str, Any]()
            if name in self.learnings:
                entry = self.learnings[name].describe()
                entry["files"] |= {"champion": file_of(name, _CHAMPION)} if self.league else {}
            else:
                files = {"weights": file_of(name, POLICY)} if name in self._frozen_weights() else {}
                entry = {"version": policy.version, "frozen": True, "files": files, "description": policy.describe()}
            if "net" in entry["description"]:
                entry["description"] = entry["description"] | without_secrets({"net": entry["description"]["net"]})
            entries[name] = entry | {"agents": [self.agents[place] for place in role.agents]}
        return {"policies": entries} | ({"selfplay": self.league.facts()} if self.league else {})

    def pack(self) -> dict[str, bytes]:
        contents = {
            file_of(name, POLICY): trees.pack_arrays(own.weights()) for name, own in self._frozen_weights().items()
        }
        for name, learning in self.learnings.items():
            contents |= learning.pack()
            if self.league:
                contents[file_of(name, _CHAMPION)] = trees.pack_arrays(self.league.champion_weights(name))
        return contents | ({_LEAGUE: trees.pack(self.league.state_dict())} if self.league else {})

    def pieces(self) -> dict[str, Callable[[], bytes]]:
        return {name: make for learning in self.learnings.values() for name, make in learning.pieces().items()}

    def unpack(self, saved: Checkpoint, *, same_task: bool) -> list[str]:
        """Returns the pieces that it took."""
        if sorted(before := saved.trained_policies()) != sorted(self.learnings):
            raise InputError(
                f"This run trains {', '.join(before)}, and cannot go on with {', '.join(self.learnings)}. Start a "
                "new run; init_from=RUN takes over the policies of the same names."
            )
        taken = [name for own in self.learnings.values() for name in own.unpack(saved, same_task=same_task)]
        if self.league:
            with saved.interpreting():
                self.league.load_state_dict(trees.unpack(saved.contents[_LEAGUE]))
        return taken

    def code_of_networks(self, *, frozen_too: bool) -> list[Any]:
        """Under the keys by which `load` asks whether a policy's code is trusted."""
        sections = []
        for name, role in self.roles.items():
            if role.frozen is None:
                sections.append({"algo": role.recipe.algo.model_dump(), "net": role.recipe.net.model_dump()})
            elif frozen_too:
                sections.append({"net": self.table.policies[name].describe().get("net", {})})
        return [code for own in sections for code in ConfigSource(own).named_code()]

    def describe(self) -> dict[str, str]:
        """Lines for the start of a run."""
        first = next(iter(self.learnings.values()))
        lines = first.buffer.describe() | first.learner.describe()
        lines |= {"learner": first.remote.describe()} if first.remote else {}
        lines |= {"selfplay": self.league.describe()} if self.league else {}
        if len(self.roles) == 1 == len(self.agents):
            return lines
        for name, role in self.roles.items():
            agents = [self.agents[place] for place in role.agents]
            text = ", ".join(agents) if len(agents) < 5 else f"{agents[0]} and {len(agents) - 1:,} more"
            if role.frozen is not None:
                text += f": frozen ({role.frozen if isinstance(role.frozen, str) else 'from a run'})"
            elif len(self.learnings) > 1:
                lines.pop("network", None)
                text += f": {role.recipe.algo.name}, {self.learnings[name].learner.describe().get('network', 'custom')}"
            lines[f"policy   {name}"] = f"plays {text}"
        return lines
