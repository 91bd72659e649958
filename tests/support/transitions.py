"""Learners from transitions, and batches and datasets made by hand."""

import itertools

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.registry import find_algorithm
from rollick.data.datasets.source import Chunk, Source
from rollick.data.transitions import Transitions
from rollick.networks.config import NetConfig


def learner_of(name, backend, spaces, *, net=None, threads=1, source=None, **algo):
    algorithm, net = find_algorithm(name), NetConfig(backend=backend, **(net or {}))
    setup = Setup(algorithm.Config(**algo), net, spaces, 4, 0, threads, open_data=source and (lambda: source))
    return algorithm.make_learner(setup)


def scramble_all(learner, seed):
    """Gives every weight a value of its own, in the target networks too."""
    random, state = np.random.default_rng(seed), learner.state_dict()

    def scrambled(arrays):
        scales = {name: own.shape[1] ** -0.5 if own.ndim == 2 else 0.3 for name, own in arrays.items()}
        return {name: np.float32(random.normal(size=arrays[name].shape) * scales[name]) for name in sorted(arrays)}

    learner.policy.load_weights(learner.policy.weights() | scrambled(learner.policy.parameters))
    learner.load_state_dict(state | {"networks": {name: scrambled(own) for name, own in state["networks"].items()}})


def random_batch(spaces, rows, seed):
    random, batch, actions = np.random.default_rng(seed), Transitions.zeros(rows, spaces), spaces.actions
    batch.action[:], batch.reward[:] = random.uniform(-1, 1, batch.action.shape), random.normal(0, 2, rows)
    batch.discount[:], batch.weight[:] = random.choice([0, 0.5, 0.9], rows), random.uniform(0.1, 1, rows)
    for inputs in (batch.following, batch.inputs):
        inputs.observation[:] = random.normal(size=inputs.observation.shape)
        inputs.mask[:] = random.random(inputs.mask.shape) < 0.6
        for element, (start, stop) in enumerate(itertools.pairwise(actions.edges)):
            batch.action[:, element] = chosen = random.integers(stop - start, size=rows)
            inputs.mask[np.arange(rows), start + chosen] = True
    return batch


class Listed(Source):
    """Random transitions whose first observation is their number."""

    def __init__(self, spaces, rows, memory_bytes=2**20):
        self.spaces, self.memory_bytes, self.batch = spaces, memory_bytes, random_batch(spaces, rows, 0)
        self.batch.inputs.observation[:, 0] = np.arange(rows)

    def chunks(self):
        batch = self.batch
        for start in range(0, len(batch.reward), 70):
            rows, ends = slice(start, start + 70), batch.discount[start : start + 70] == 0
            outcome = batch.reward[rows], batch.weight[rows], batch.following.take(rows), ends, np.zeros_like(ends)
            yield Chunk(batch.inputs.take(rows), batch.action[rows], *outcome)
