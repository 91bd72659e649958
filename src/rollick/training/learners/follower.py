"""A learner other than the first. It has its own envs and buffer, writes no files, and waits for commands."""

import hashlib
import signal
import warnings
from contextlib import ExitStack, closing
from typing import Any

from rollick.base import signals
from rollick.base.arrays import State
from rollick.base.device import explaining_gpu_memory
from rollick.base.errors import InputError, LearnerLost, RollickWarning, count_of
from rollick.base.seeds import derive_seed
from rollick.config.run import Config, EvalConfig
from rollick.envs.calls import EnvCall
from rollick.envs.make import Factory
from rollick.networks.torch.setup import torch
from rollick.placement.ipc import shipping
from rollick.placement.ipc.call_log import Arguments
from rollick.policies.policy import Policy
from rollick.runs import trees
from rollick.training.learners.distributed import DistributedGroup
from rollick.training.learners.pooling import pooled_episodes, pooled_logs
from rollick.training.parts import Parts


def follow(group: DistributedGroup, config: Config, factory: Factory | None) -> None:
    """Returns when the run has ended. An error goes to the leader, which shows it."""
    seed = derive_seed(config.seed, "learner", group.rank) >> 1
    config = config.model_copy(update={"seed": seed, "eval": EvalConfig()})
    with ExitStack() as resources:
        # Schedulers signal every process of a job, and the leader then needs this one for the checkpoint.
        resources.enter_context(closing(signals.Handler(signals.STOP_SIGNALS, lambda _: None)))
        for number in signals.STOP_SIGNALS:
            signal.siginterrupt(number, False)
        resources.enter_context(warnings.catch_warnings(action="ignore", category=RollickWarning))  # the leader's too
        try:
            parts = Parts(config, factory, keep_infos=False, group=group)
            resources.callback(parts.close)
            check_gpu(parts, group)
            group.connect(parts.learner.chosen()["device"])
            follower = _Follower(parts, group)
            while True:
                if message := group.exchange({}).get(0):
                    with explaining_gpu_memory():
                        getattr(follower, message.pop("command"))(**message)
        except LearnerLost:
            group.leave()
        except (Exception, SystemExit) as error:
            group.leave(error)


def follow_shipped(group: DistributedGroup, payload: shipping.SerializedPayload) -> None:
    try:
        config, factory = shipping.unpack(payload)
    except shipping.Unshippable as error:
        group.leave(reworded(error))
    else:
        follow(group, config, factory)


def reworded(error: shipping.Unshippable) -> InputError:
    """Followers get their code as workers do."""
    return InputError(str(error).replace("worker process", "learner").replace("workers.count=0", "learners.count=1"))


def check_gpu(parts: Parts, group: DistributedGroup) -> None:
    device = torch.device(parts.learner.chosen()["device"])
    local_rank = group.member.local_rank
    if device.type == "cuda" and group.local_size > torch.cuda.device_count():
        raise InputError(
            f"learners.count puts {group.local_size} learners on a machine with "
            f"{count_of(torch.cuda.device_count(), 'GPU')}, and each needs its own. Lower it, or set device=cpu."
        )
    if device.type == "cuda" and device.index not in (None, local_rank):
        raise InputError(
            f'The env is on {device}, but this learner has cuda:{local_rank}. Build it on "cuda:" + '
            'os.environ.get("LOCAL_RANK", "0").'
        )


def hardware_of(parts: Parts) -> str:
    """Learners can work together only if this is the same."""
    return f"{parts.learner.backend} on {parts.learner.chosen()['device'].partition(':')[0]}"


def checksum_of(policy: Policy) -> str:
    return hashlib.sha256(trees.pack_arrays(policy.weights())).hexdigest()


class _Follower:
    """Each method is a command, and `Followers` has the leader's side of it."""

    def __init__(self, parts: Parts, group: DistributedGroup) -> None:
        self._parts, self._group = parts, group
        self._trainer = parts.policy_trainer

    def iterate(self, steps: int) -> None:
        """It calls on the group just as `Trainer.step` does."""
        group, trainer, placement = self._group, self._trainer, self._parts.placement
        self._parts.learners.prepare(steps)
        placement.submit(self._parts.learners.policy_map.policies)
        results = placement.wait(lambda: False)
        if not trainer.setup.on_device:
            pooled_episodes(group, [result.finished for result in results])
        segments = [result.segments[trainer.name] for result in results]
        group.counts(sum(segment.steps() for segment in segments))
        if trainer.fit_normalisers(segments):
            return
        try:
            trainer.learn(segments, steps)
        finally:  # a fault in the rollout is the cause of any failure to learn from it
            episodes = placement.late_episodes()
        if trainer.setup.on_device:
            pooled_episodes(group, episodes)
        pooled_logs(group, placement.metrics())

    def reconfigure(self, settings: State) -> None:
        new = Config.model_validate(settings)
        self._parts.reconfigure(
            self._parts.config.model_copy(update={"algo": new.algo, "net": new.net}), trust_code=False
        )
        self._trainer = self._parts.policy_trainer

    def load_learner(self, hardware: str, weights: State, version: int, state: State) -> None:
        """It keeps its own random streams, which are all that differs between learners."""
        if hardware != (own := hardware_of(self._parts)):
            raise InputError(f"Its backend is {own}, but the first learner's is {hardware}. Set device.")
        learner = self._trainer.learner
        learner.policy.load_weights(weights)
        learner.policy.version = version
        learner.load_state_dict(state | {"streams": learner.state_dict().get("streams")})

    def load_buffer(self, streams: State | None, state: State, pieces: int) -> None:
        """The pieces follow, one to a message. `streams` are those of the learner, if it had saved any."""
        learner, buffer = self._trainer.learner, self._trainer.buffer
        if streams is not None:
            learner.load_state_dict(learner.state_dict() | {"streams": streams})
        buffer.load_state_dict({"streams": buffer.state_dict().get("streams")} | state)
        buffer.load_pieces(trees.unpack_arrays(self._group.exchange({})[0]["piece"]) for _ in range(pieces))

    def start(self) -> None:
        self._parts.placement.start(self._parts.config.seed)

    def resume_envs(self, packed: bytes | None, steps: int, calls: State) -> None:
        self._parts.call_log.load_state_dict(calls)
        resumed = self._parts.resume_envs(trees.unpack(packed) if packed else None, steps)
        self._group.gather({"resumed": resumed})

    def call_envs(self, arguments: bytes, **fields: Any) -> None:
        self._group.exchange({0: {"results": self._parts.call_envs(EnvCall(arguments=Arguments(arguments), **fields))}})

    def pack(self) -> None:
        parts, buffer = self._parts, self._trainer.buffer
        parts.placement.pause()
        state = {"streams": parts.learner.state_dict().get("streams"), "envs": parts.pack_envs()}
        state |= {"buffer": buffer.state_dict(), "pieces": [*buffer.pieces()]}
        self._group.exchange({0: {"state": state, "checksum": checksum_of(parts.learner.policy)}})

    def send_piece(self, name: str) -> None:
        self._group.exchange({0: {"piece": trees.pack_arrays(self._trainer.buffer.pieces()[name]())}})
