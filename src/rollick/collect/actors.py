"""Lets a policy act in its slots of an env: through its `act`, or as part of a program that threads share by env."""

import itertools
from collections.abc import Collection
from typing import TypeGuard

import numpy as np

from rollick.base.arrays import Array, Doubles, Flags, Floats, Integers, NamedArrays, address_of, round_up
from rollick.collect.recorder import Recorder
from rollick.data.spaces import Inputs
from rollick.envs.compiled.env import KernelEnv
from rollick.envs.env import Env
from rollick.kernels.blocks import MAX_BLOCK_ROWS
from rollick.kernels.program import STOP, Program, Slot
from rollick.kernels.random import Streams
from rollick.kernels.routines import Routine, pointer, routine
from rollick.kernels.thread_pool import MAX_TASKS, ThreadPool
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.compiled.passes import Inference
from rollick.policies.distributions import Draws
from rollick.policies.policy import Decision, Policy
from rollick.policies.simple import Noisy, RandomPolicy
from rollick.policies.standard import StandardPolicy

_LEAST_SHARE = 8  # fewer rows would leave the vectors part empty
_LEAST_WORK_TO_WAKE = 2_000_000  # multiplications; between Python's steps the threads fall asleep


def _inherits(instance: object, base: type, *methods: str) -> bool:
    return all(getattr(getattr(instance, name), "__func__", None) is getattr(base, name) for name in methods)


def is_one_routine(env: Env) -> TypeGuard[KernelEnv]:
    """Whether its step is, which a subclass may have changed."""
    return isinstance(env, KernelEnv) and _inherits(env, KernelEnv, "step")


def _without_noise(policy: Policy) -> Policy:
    """Self-play's opponents are wrapped in noise. The kernels can add the plain kind."""
    if not isinstance(policy, Noisy) or policy.opening or policy.greedy:
        return policy
    return policy if policy.chance and policy.spaces.actions.box_size else policy.inner


def _network_of(policy: Policy) -> CompiledNetwork | None:
    """The one on the kernels that it acts by, if no other network has a state to be kept up."""
    policy = _without_noise(policy)
    if not isinstance(policy, StandardPolicy) or not _inherits(policy, StandardPolicy, "act", "standardise"):
        return None
    network = policy.networks[0]
    return network if isinstance(network, CompiledNetwork) and network.state_size == policy.state_size else None


def threads_of(policies: Collection[Policy]) -> ThreadPool:
    pools = [network.model.threads for network in map(_network_of, policies) if network]
    return max(pools, key=lambda pool: pool.size) if pools else ThreadPool(1)


def shares_of(env: Env, policies: Collection[Policy], threads: ThreadPool) -> list[range]:
    """The envs of each task. Every slot has its own random stream, so the split changes no result."""
    size = round_up(-(-env.count // threads.size), _LEAST_SHARE)
    if not is_one_routine(env):
        work = sum(network.spec.cost().multiplications for network in map(_network_of, policies) if network)
        size = size if work * size >= _LEAST_WORK_TO_WAKE else env.count
    elif env.is_thread_safe and size > MAX_BLOCK_ROWS:
        size = round_up(-(-env.count // MAX_TASKS), MAX_BLOCK_ROWS)
    elif not env.is_thread_safe:
        size = env.count
    return list(itertools.starmap(range, itertools.pairwise([*range(0, env.count, size), env.count])))


class Actor:
    """Its arrays are over all slots. It writes the rows of the active ones."""

    def __init__(self, env: Env, policy: Policy, action: Floats, active: Flags, streams: Streams | None) -> None:
        self._policy = policy
        self._now = env.timestep
        self._action = action
        self._active = active
        self._streams = streams
        self.state: Floats = np.zeros((env.slots, policy.state_size), np.float32)
        self.sample: Floats = np.zeros((env.slots, policy.spaces.action_size), np.float32)
        self.log_prob: Floats = np.zeros(env.slots, np.float32)
        self.decision = Decision(action, self.sample, self.log_prob)
        self.recorder: Recorder | None = None
        self.takes_all_rows = False
        """Whether the policy is given every slot as it is, and not only its active ones."""

    def refresh(self) -> None:
        """Takes in what may have changed in the policy since it last acted."""
        if self.recorder:
            self.recorder.version[0] = self._policy.version

    def act(self) -> None:
        extras = self._act_in_all() if self.takes_all_rows else self._act_in_active()
        self.decision = self.decision._replace(extras=extras)
        if extras and self.recorder:  # now, since they may be views of what the env is about to overwrite
            self.recorder.write_decision_extras(extras)

    def _act_in_all(self) -> NamedArrays:
        now = self._now
        decision = self._policy.act(now.inputs(), now.first, self.state, self._active, self._streams)
        self._store(slice(None), decision, len(self._active))
        if decision.state is not None:
            np.copyto(self.state, decision.state, where=self._active[:, None])
        return dict(decision.extras)

    def _act_in_active(self) -> NamedArrays:
        """Cut to the policy's own spaces."""
        rows = self._active.nonzero()[0]
        if not len(rows):
            return {}
        now, spaces = self._now, self._policy.spaces
        values = now.observation[rows, : spaces.observation_size]
        if missing := spaces.observation_size - values.shape[1]:  # the env's state, which only a critic needs
            values = np.pad(values, [(0, 0), (0, missing)])
        inputs = Inputs(values, now.pixels[rows, : spaces.pixel_size], now.mask[rows, : spaces.choices])
        streams = None if self._streams is None else self._streams[rows]
        decision = self._policy.act(inputs, now.first[rows], self.state[rows], self._active[rows], streams)
        self._store(rows, decision, len(rows))
        if self._streams is not None and streams is not None:
            self._streams[rows] = streams
        if decision.state is not None:
            self.state[rows] = decision.state
        extras = {}
        for name, array in decision.extras.items():
            extras[name] = np.zeros((len(self._active), *array.shape[1:]), array.dtype)
            extras[name][rows] = array
        return extras

    def _store(self, rows: Integers | slice, decision: Decision, count: int) -> None:
        size = self.sample.shape[1]
        shapes = [np.shape(array) for array in decision[:3]]
        if shapes != [(count, size), (count, size), (count,)]:
            wanted = f"{(count, size)}, {(count, size)} and {(count,)}"
            raise ValueError(
                f"a decision's actions, samples and log-probabilities have the shapes {shapes}, not {wanted}"
            )
        self._action[rows, :size] = decision.action
        self.sample[rows] = decision.sample
        self.log_prob[rows] = decision.log_prob


class CompiledActor(Actor):
    """It gives the same bits as the policy's `act`."""

    def __init__(
        self,
        env: Env,
        policy: Policy,
        action: Floats,
        active: Flags,
        streams: Streams | None,
        threads: ThreadPool,
        shares: list[range],
    ) -> None:
        super().__init__(env, policy, action, active, streams)
        agents = len(env.agents)
        self._spans = [(envs.start * agents, envs.stop * agents) for envs in shares]
        self._network = _network_of(policy)
        self._inner = inner = _without_noise(policy)
        assert isinstance(inner, StandardPolicy | RandomPolicy)
        if self._network:
            assert isinstance(inner, StandardPolicy)
            outputs = self._prepare_network(self._network, inner, threads, len(shares[0]))
        else:
            outputs = np.zeros((env.slots, policy.spaces.actions.outputs), np.float32)
        drawn_from = np.zeros(0, np.uint64) if streams is None else streams
        self._draws = Draws(
            outputs, self._now.mask, active, drawn_from, np.zeros(1), action, self.sample, self.log_prob
        )
        self._samplers = [inner.sampler(self._draws)]
        if isinstance(policy, Noisy) and policy.chance:
            self._samplers.append(policy.noise(self._draws))

    def _prepare_network(
        self, network: CompiledNetwork, policy: StandardPolicy, threads: ThreadPool, rows: int
    ) -> Floats:
        """Returns the array that it writes its outputs to."""
        now, slots = self._now, len(self._active)
        size = policy.spaces.observation_size
        self._scaling = np.zeros((3, size))
        standardised = np.zeros((slots, size), np.float32)
        picks = np.zeros(slots, np.int64)
        self._pick = Routine(_pick, self._active, picks, now.observation, self._scaling, standardised)

        model = network.model._replace(threads=threads)
        options = {"as_one": True, "gives_state": True, "pixel_width": now.pixels.shape[1]}
        self._pass = Inference(model, [policy.acting_output], rows, **options)
        outputs = np.zeros((slots, self._pass.width), np.float32)
        arrays: dict[Slot, Array] = {
            Slot.PICKS: picks,
            Slot.VALUES: standardised,
            Slot.PIXELS: now.pixels,
            Slot.RESULTS: outputs,
        }
        for slot, array in (arrays | {Slot.NEXT_STATE: self.state}).items():
            self._pass.point(slot, array)
        self._pass.point_to_sequences(now.first[None], self.state[None], slots)
        self._forward = self._pass.job_over(self._spans)
        return outputs

    def add_to(self, program: Program, share: int) -> None:
        if self._network:
            program.add(self._pick, *self._spans[share], address_of(self._forward.table[share, STOP:]))
            program.add(self._forward.routine, share, Slot.THREAD)
        for sampler in self._samplers:
            program.add(sampler, *self._spans[share])

    def refresh(self) -> None:
        super().refresh()
        self._draws.exploration[0] = self._inner.exploration
        if self._network:
            assert isinstance(self._inner, StandardPolicy)
            self._scaling[:] = self._inner.scaling()


def actor_for(
    env: Env,
    policy: Policy,
    action: Floats,
    active: Flags,
    streams: Streams | None,
    threads: ThreadPool,
    shares: list[range],
) -> Actor:
    shown = [array.shape[1] for array in env.timestep.inputs().arrays()]
    fits = all(width <= most for width, most in zip(policy.spaces.widths, shown, strict=True))
    fits &= policy.spaces.action_size <= env.action_size
    is_uniform = type(policy) is RandomPolicy and not policy.spaces.actions.box_size
    if fits and (is_uniform or _network_of(policy)):
        return CompiledActor(env, policy, action, active, streams, threads, shares)
    return Actor(env, policy, action, active, streams)


@routine
def _pick(
    first: int,
    stop: int,
    count_at: int,
    active: Flags,
    picks: Integers,
    values: Floats,
    scaling: Doubles,
    result: Floats,
) -> None:
    """Lists the active slots from `picks[first]` on, and standardises their values. Where the list ends is stored."""
    end = first
    for slot in range(first, stop):
        if active[slot]:
            picks[end] = slot
            end += 1
            for index in range(result.shape[1]):
                value = (values[slot, index] - scaling[0, index]) * scaling[1, index]
                limit = scaling[2, index]
                result[slot, index] = limit if value > limit else -limit if value < -limit else value
    pointer(count_at, np.int64)[0] = end
