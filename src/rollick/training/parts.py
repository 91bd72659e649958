"""Builds the five roles that a config describes, and takes their state to and from a checkpoint."""

import json
from contextlib import ExitStack
from typing import Any

from rollick.algos.learner import Setup
from rollick.algos.registry import find_algorithm
from rollick.base.errors import InputError, RollickWarning, warn
from rollick.base.machine import check_memory, usable_cores
from rollick.base.seeds import derive_seed
from rollick.collect.collector import Collector
from rollick.data.spaces import Spaces
from rollick.envs.env import Resumed
from rollick.envs.make import Factory, make_env
from rollick.kernels.simd import chosen_width
from rollick.placement.inline import Inline
from rollick.placement.placement import Placement
from rollick.runs import locate, trees
from rollick.runs.checkpoint import POLICY, POLICY_NAME, Checkpoint
from rollick.training.config import Config
from rollick.training.named_code import without_code_names

_POLICY_FILES = {"weights": POLICY, "learner": "learner.safetensors", "buffer": "buffer.safetensors"}
_COLLECTORS = "collectors.safetensors"
_MOST_THREADS = 256


class Parts:
    def __init__(self, config: Config, factory: Factory | None, *, keep_infos: bool) -> None:
        self._seed = config.seed
        algorithm = find_algorithm(config.algo.name)
        threads = min(usable_cores() if config.threads == "auto" else config.threads, _MOST_THREADS)

        def setup_for(spaces: Spaces, columns: int) -> Setup:
            return Setup(
                config.algo, config.net, spaces, columns, config.seed, threads, config.threads == "auto", config.device
            )

        def approve(spaces: Spaces, columns: int, env_bytes: int) -> None:
            check_memory({"the envs of env.count": env_bytes, **algorithm.memory_bytes(setup_for(spaces, columns))})

        with ExitStack() as closing:
            self.env = make_env(config.env, factory, approve)
            closing.callback(self.env.close)
            setup = setup_for(self.env.spaces, self.env.slots)
            self.learner = algorithm.make_learner(setup)
            closing.callback(self.learner.close)
            self.buffer = algorithm.make_buffer(setup)
            self.policies = {POLICY_NAME: self.learner.policy}
            record = {POLICY_NAME: self.learner.segment_shape}
            self.placement: Placement = Inline(Collector(self.env, self.policies, record, keep_infos=keep_infos))
            closing.pop_all()
        self.chosen = {
            "env.backend": self.env.backend,
            "env.count": self.env.count,
            "workers.count": 0,
            "threads": threads,
            "device": "cpu",
            "simd": chosen_width(),
            **self.learner.chosen(),
        }

    def start(self, init_from: str | None) -> None:
        if init_from:
            try:
                self._take_weights(locate.open_checkpoint(locate.parse_reference(init_from)))
            except InputError as error:
                raise InputError(f"init_from: {error}") from None
        self.placement.start(self._seed)

    def _take_weights(self, source: Checkpoint) -> None:
        stored = source.policy()
        with source.interpreting():
            theirs, ours = stored.description, self.learner.policy.describe()
            Spaces.from_description(theirs["spaces"]).check_fits(self.env.spaces, f"The policy in {source.path}")
            _check_same_network(theirs, ours, source)
            self.learner.start_from(trees.unpack_arrays(stored.contents["weights"]))
        self.chosen["init_from"] = str(source.path)

    def describe(self) -> dict[str, str]:
        """Lines for the start of a run."""
        return self.learner.describe()

    def describe_policies(self) -> dict[str, Any]:
        """A manifest's `policies`. Each names its files, so that readers need not know how files are named."""
        policy = self.learner.policy
        return {POLICY_NAME: {"version": policy.version, "files": _POLICY_FILES, "description": policy.describe()}}

    def pack(self) -> dict[str, bytes]:
        contents = {
            _POLICY_FILES["weights"]: trees.pack_arrays(self.learner.policy.weights()),
            _POLICY_FILES["learner"]: trees.pack(self.learner.state_dict()),
            _POLICY_FILES["buffer"]: trees.pack(self.buffer.state_dict()),
        }
        try:
            contents[_COLLECTORS] = trees.pack(self.placement.state_dict())
        except Exception as error:  # a fault in an env's state_dict must not cost the weights
            warn(f"The envs' state cannot be saved, so a resume will start new episodes: {error}")
        return contents

    def unpack(self, saved: Checkpoint, *, same_env: bool) -> Resumed:
        stored = saved.policy()
        with saved.interpreting():
            Spaces.from_description(stored.description["spaces"]).check_fits(self.env.spaces, "This run")
            self.learner.policy.load_weights(trees.unpack_arrays(stored.contents["weights"]))
            self.learner.policy.version = stored.version
            self.learner.load_state_dict(trees.unpack(stored.contents["learner"]))
            self.buffer.load_state_dict(trees.unpack(stored.contents["buffer"]))
            collectors = trees.unpack(saved.contents[_COLLECTORS]) if _COLLECTORS in saved.contents else None
        fresh_seed = derive_seed(self._seed, "resumed", saved.manifest["steps"])
        if collectors is not None and same_env:
            try:
                return self.placement.load_state_dict(collectors, fresh_seed)
            except RollickWarning:  # the user has made warnings errors
                raise
            except Exception as error:  # the env's code may have changed since, which must not strand the run
                warn(f"The envs' state cannot be loaded ({error!r}). New episodes start; all learning state is kept.")
        self.placement.start(fresh_seed)
        return "fresh"

    def close(self) -> None:
        try:
            self.placement.close()
        finally:
            self.learner.close()


def _check_same_network(theirs: dict[str, Any], ours: dict[str, Any], source: Checkpoint) -> None:
    wanted, found = (without_code_names({"net": policy.get("net", {})})["net"] for policy in (theirs, ours))
    settings = [
        f"net.{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in theirs.get("net", {}).items()
        if wanted[key] != found.get(key)
    ]
    if theirs.get("value_heads") != ours.get("value_heads"):
        settings.append(f"algo.rnd={'true' if theirs.get('value_heads', 1) > 1 else 'false'}")
    if settings:
        raise InputError(f"the network in {source.path} differs from this run's. To match it, set {' '.join(settings)}")
