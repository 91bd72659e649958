"""The only loop over envs, for training and for evaluation."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, get_args

import numpy as np

from rollick.base.arrays import Floats, State
from rollick.base.errors import InputError, RunError, brief, warn
from rollick.base.global_random import GlobalRandom
from rollick.base.seeds import derive_seed
from rollick.collect.actors import Actor, CompiledActor, actor_for, is_one_routine, shares_of, threads_of
from rollick.collect.assignment import Match, PolicyAssignment
from rollick.collect.episodes import EpisodeStatistics, Finished, UnusableValue
from rollick.collect.recorder import Recorder
from rollick.data.segment import Segment, SegmentShape
from rollick.envs.adapters.adapter import check_transitions
from rollick.envs.env import Env, Resumed
from rollick.kernels.program import Job, Program, Runner, Slot
from rollick.kernels.random import make_streams
from rollick.policies.policy import Decision, Policy
from rollick.policies.simple import RandomPolicy
from rollick.policies.standard import StandardPolicy

_SECONDS_AT_ONCE = 0.1


class Collected(NamedTuple):
    segments: dict[str, Segment]  # by policy
    finished: Finished


class Collector:
    """Lets policies act in the slots of an env that are due to act. A slot is one agent of one copy of the env.

    `record` names the policies whose steps are kept. `policy_names` names each slot's policy, if there are several.
    In self-play, `match` puts opponents in their places, episode by episode.
    """

    def __init__(
        self,
        env: Env,
        policies: Mapping[str, Policy],
        record: Mapping[str, SegmentShape],
        *,
        policy_names: Sequence[str] | None = None,
        match: Match | None = None,
        deterministic: bool = False,
        keep_infos: bool = False,
    ) -> None:
        self.env = env
        self._policies = policies
        self._timestep = env.timestep
        policy_names = policy_names or list(policies) * env.slots
        self.assignment = assignment = PolicyAssignment(env, list(policies), policy_names, match)
        if unassigned := record.keys() - set(policy_names):
            raise ValueError(f"the policy {min(unassigned)} is to be recorded, but it has no slot")
        self.episode_statistics = EpisodeStatistics(env, assignment.policy_ids, len(policies), keep_infos=keep_infos)
        self._streams = np.zeros(env.slots, np.uint64)  # each slot's random numbers
        self._states: dict[str, Floats] = {}  # of recurrent policies
        self._recorders: dict[str, Recorder] = {}
        self.action: Floats = (
            env.given_action if is_one_routine(env) else np.zeros((env.slots, env.action_size), np.float32)
        )
        """What the env was last given."""
        self._threads = threads_of(policies.values())
        self._shares = shares_of(env, policies.values(), self._threads)
        self._actors: list[Actor] = []
        for index, (name, policy) in enumerate(policies.items()):
            active = self.episode_statistics.active[index]
            streams = None if deterministic and not policy.always_draws else self._streams
            actor = actor_for(env, policy, self.action, active, streams, self._threads, self._shares)
            actor.takes_all_rows = len(policies) == len(env.agents) == 1 and policy.spaces.widths == env.spaces.widths
            self._actors.append(actor)
            self._states[name] = actor.state
            if name in record:
                slots = np.flatnonzero(assignment.default_ids == index)
                acted = active, actor.state, actor.sample, actor.log_prob
                recorder = Recorder(env, policy.spaces, slots, assignment.assigned[index], *acted, record[name])
                actor.recorder = self._recorders[name] = recorder
        self._record_programs(has_infos=keep_infos and not isinstance(env.infos, list))
        self.global_random = GlobalRandom(0)
        are_built_in = all(isinstance(policy, StandardPolicy | RandomPolicy) for policy in policies.values())
        self._runs_users_code = env.backend != "compiled" or not are_built_in

    def _record_programs(self, *, has_infos: bool) -> None:
        """A tick is two programs with the env's step between them. If that needs no Python, many ticks are one job."""
        env = self.env
        compiled = [actor for actor in self._actors if isinstance(actor, CompiledActor)]
        self._python_actors = [actor for actor in self._actors if actor not in compiled]

        def acting(share: int) -> Program:
            program = Program()
            for actor in compiled:
                actor.add_to(program, share)
            return program

        shares = range(len(self._shares))
        self._acting = Runner(self._threads).job_of([acting(share) for share in shares]) if compiled else None
        self._add_reading(reading := Program(), range(env.count))
        self._reading = Runner(self._threads).job_of([reading])
        self._rollout: Job | None = None
        self._ticks_at_once = 1
        if is_one_routine(env) and not self._python_actors and not has_infos:
            ticks = [acting(share) for share in shares]
            for tick, envs in zip(ticks, self._shares, strict=True):
                tick.add(env.step_copies, envs.start, envs.stop)
                self._add_reading(tick, envs)
            self._rollout = Runner(self._threads).job_of(ticks)

    def _add_reading(self, program: Program, envs: range) -> None:
        agents = len(self.env.agents)
        for recorder in self._recorders.values():
            recorder.add_to(program, range(envs.start * agents, envs.stop * agents))
        self.episode_statistics.add_to(program, envs)
        if self.assignment.draw_opponents:
            program.add(self.assignment.draw_opponents, envs.start, envs.stop)

    @property
    def decisions(self) -> list[Decision]:
        """Each policy's latest, by slot."""
        return [actor.decision for actor in self._actors]

    def seeded(self) -> AbstractContextManager[None]:
        """Meanwhile `np.random` and `random` follow from the seeds of the last reset. Call `tick` inside it."""
        return self.global_random if self._runs_users_code else nullcontext()

    def reset(self, seeds: Sequence[int], policy_seeds: Sequence[int] | None = None) -> None:
        """Starts new episodes, with a seed for each env. Without `policy_seeds`, those seed the actions too."""
        agents = len(self.env.agents)
        for agent in range(agents):
            self._streams[agent::agents] = make_streams(policy_seeds or seeds, f"agent {agent}")
        self.assignment.reset(seeds)
        self.global_random = global_random_for(seeds)
        with self.seeded():
            self.env.reset(seeds)
        if self.env.timestep is not self._timestep:
            raise replaced_timestep(self.env)
        for state in self._states.values():
            state[:] = 0.0
        for recorder in self._recorders.values():
            recorder.begin()
        self.episode_statistics.clear()
        self._read()

    def tick(self) -> int:
        """Every due agent acts, and the env steps once. Returns how many episodes that ended."""
        for actor in self._actors:
            actor.refresh()
        return self._tick()

    def _tick(self) -> int:
        if self._acting:
            self._acting.run()
        for actor in self._python_actors:
            actor.act()
        self.env.step(self.action.copy())  # envs may change it
        if self.env.timestep is not self._timestep:
            raise replaced_timestep(self.env)
        return self._read()

    def _read(self) -> int:
        if self.env.extras:
            for recorder in self._recorders.values():
                recorder.write_env_extras()
        return self._run(self._reading, 1)

    def _run(self, job: Job, ticks: int) -> int:
        try:
            job.run(keeps_gil=job is not self._rollout)
        except UnusableValue:
            raise RunError(self.episode_statistics.describe_fault()) from None
        finally:  # other envs' episodes may have ended before a fault
            ended = self.episode_statistics.count_ticks(ticks)
        return ended

    def _run_ticks(self, rollout: Job) -> None:
        """As many as fit into the segments, but no more than leave it quick to interrupt."""
        rooms = [recorder.room() for recorder in self._recorders.values()]
        rollout.slots[Slot.STEPS] = ticks = min(self._ticks_at_once, self.episode_statistics.room(), *rooms)
        started = time.perf_counter()
        self._run(rollout, ticks)
        self._ticks_at_once = max(int(_SECONDS_AT_ONCE * ticks / (time.perf_counter() - started)), 1)

    def drop_episodes(self, envs: slice) -> None:
        """Forgets these envs' running episodes, and their rows in the segments. They have one agent each."""
        self.episode_statistics.drop_running(envs)
        for recorder in self._recorders.values():
            recorder.drop_columns(envs)
        for state in self._states.values():
            state[envs] = 0.0

    def collect(self, interrupted: Callable[[], bool] = bool) -> Collected | None:
        """Ticks until one slot has a whole rollout, and returns the segments. If interrupted, it keeps the steps."""
        if not self.fill(interrupted):
            return None
        collected = self.view(copy=True)
        self.move_on()
        return collected

    def fill(self, interrupted: Callable[[], bool]) -> bool:
        """Ticks until one slot has a whole rollout. False if it was interrupted first."""
        check_transitions(self.env)
        for actor in self._actors:
            actor.refresh()
        recorders = list(self._recorders.values())
        with self.seeded():
            while not any(recorder.full for recorder in recorders):
                if interrupted():
                    return False
                if self._rollout and not self.env.extras:
                    self._run_ticks(self._rollout)
                else:
                    self._tick()
            self.global_random.drop_spare_normal()
        check_transitions(self.env)
        return True

    def steps_under_way(self) -> int:
        """About how many the unfinished segments have."""
        return self.episode_statistics.ticks * self.env.count

    def view(self, *, copy: bool = False) -> Collected:
        """What has been gathered. It stays in the collector's state until `move_on`, after which only a copy holds."""
        segments = {name: recorder.copy() if copy else recorder.view() for name, recorder in self._recorders.items()}
        for name, segment in segments.items():  # Ape-X adds the first priorities here
            segment.extras = segment.extras | self._policies[name].review(segment)
        return Collected(segments, self.episode_statistics.finished())

    def move_on(self) -> None:
        """Begins the next segments, once those of `view` have been taken."""
        for recorder in self._recorders.values():
            recorder.move_on()
        self.episode_statistics.drop_finished()

    def state_dict(self) -> State:
        return {
            **env_state(self.env, self.global_random),
            "streams": self._streams,
            "states": self._states,
            "marks": self.assignment.policy_hashes,
            "seating": self.assignment.state_dict(),
            "scores": self.episode_statistics.state_dict(),
            "recorders": {name: recorder.state_dict() for name, recorder in self._recorders.items()},
        }

    def load_state_dict(self, state: State, fresh_seeds: Sequence[int]) -> Resumed:
        """Continues from `state`, or starts new episodes from `fresh_seeds` if the env cannot."""
        resumed: Resumed = "fresh"
        if self._can_load(state):
            resumed, self.global_random = load_env_state(self.env, state, fresh_seeds[0])
        else:
            warn(
                "The envs, their policies or the rollout differ from the saved ones. New episodes start; all "
                "learning state is kept."
            )
        if resumed == "fresh":
            self.reset(fresh_seeds)
            return resumed
        self._streams[:] = state["streams"]
        for name, array in self._states.items():
            array[...] = state["states"][name]
        self.assignment.load_state_dict(state["seating"])
        self.episode_statistics.load_state_dict(state["scores"])
        for name, recorder in self._recorders.items():
            recorder.load_state_dict(state["recorders"][name])
        return resumed

    def _can_load(self, state: State) -> bool:
        return (
            state["backend"] == self.env.backend
            and state["streams"].shape == self._streams.shape
            and np.array_equal(state["marks"], self.assignment.policy_hashes)
            and state["scores"]["active"].shape == self.episode_statistics.active.shape
            and all(recorder.can_load(state["recorders"][name]) for name, recorder in self._recorders.items())
        )


def global_random_for(seeds: Sequence[int]) -> GlobalRandom:
    return GlobalRandom(derive_seed(seeds[0], "global"))


def replaced_timestep(env: Env) -> InputError:
    # The kernels hold the first arrays, so they would go on reading those.
    name = type(env).__name__
    return InputError(f"{name} replaced self.timestep. Write into its arrays, as in timestep.reward[:] = rewards.")


def env_state(env: Env, global_random: GlobalRandom) -> State:
    """The part of a collector's state that continues the envs, whoever acts in them."""
    return {
        "backend": env.backend,
        "env": env.state_dict(),
        "timestep": env.timestep._asdict(),
        # An entry for each env, so that it can be split among other workers as the rest is. The first holds it.
        "global_random": [global_random.state_dict() | {"envs": env.count}, *[None] * (env.count - 1)],
    }


def load_env_state(env: Env, state: State, fresh_seed: int) -> tuple[Resumed, GlobalRandom]:
    """Continues from what `env_state` gave. It also returns the global generators that the envs go on with."""
    saved_random = [entry for entry in state.get("global_random", []) if entry]  # format 1 has none
    global_random = GlobalRandom.from_state(saved_random[0]) if saved_random else GlobalRandom(fresh_seed)
    for name, array in env.timestep._asdict().items():
        array[...] = state["timestep"][name]
    with global_random.reseeded():  # an env may build its world in its first reset
        outcome: Resumed | None = env.load_state_dict(state["env"])
    if outcome is None:  # as the method of that name returns in most libraries
        outcome = "exact"
    if not isinstance(outcome, str) or outcome not in get_args(Resumed):
        raise InputError(
            f"{type(env).__name__}.load_state_dict() returned {brief(outcome)}. It must return "
            '"exact" (or None), "replayed" or "fresh".'
        )
    if outcome == "exact" and any(entry["drawn"] and entry["envs"] != env.count for entry in saved_random):
        outcome = "replayed"  # other envs share the streams now, so each draws other numbers than it would have
    return outcome, global_random
