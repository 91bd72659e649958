import copy
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import rollick
from rollick import InputError
from rollick.networks.torch.layers import ACTIVATIONS
from rollick.networks.torch.setup import torch
from support.learners import make_learner, scramble, spaces_of


def test_first_weights_are_orthogonal_and_the_same_on_both_backends():
    compiled, reference = (
        make_learner(name, spaces_of(5, 3, True), 1).policy.weights() for name in ("compiled", "torch")
    )
    np.testing.assert_equal(compiled, reference)
    hidden, head = compiled["actor.1.weight"], compiled["actor.head.weight"]
    np.testing.assert_allclose(hidden @ hidden.T, 2 * np.eye(64), atol=1e-5)
    np.testing.assert_allclose(head @ head.T, 1e-4 * np.eye(3), atol=1e-9)
    assert not np.array_equal(hidden, compiled["critic.1.weight"])


def test_a_rows_result_does_not_depend_on_the_batch_around_it():
    learner = make_learner("compiled", spaces_of(7, 3, True), 1, net={"hidden": [33, 9]}, threads=3)
    scramble(learner, 0)
    policy, observations = learner.policy, np.random.default_rng(0).normal(size=(1000, 7))
    actions, values = policy.predict(observations)[0], policy.value(observations)
    for rows in (slice(0, 0), slice(999, None), slice(5, 9), slice(3, 68), slice(None, None, -7)):
        np.testing.assert_array_equal(policy.predict(observations[rows])[0], actions[rows])
        np.testing.assert_array_equal(policy.value(observations[rows]), values[rows])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))])
def test_a_copy_of_a_policy_acts_alike_and_has_weights_of_its_own(backend, duplicate):
    learner = make_learner(backend, spaces_of(3, 2, True), 1)
    scramble(learner, 0)
    twin, expected = duplicate(learner.policy), learner.policy.predict([1, 2, 3])[0]
    scramble(learner, 1)
    np.testing.assert_allclose(twin.predict([1, 2, 3])[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("observation", "message"), [([1, 2], r"shape \(2,\).*\(3,\)"), ([1, np.nan, 3], "NaN"), ("up", "numbers")]
)
def test_predict_refuses_an_observation_that_does_not_fit(observation, message):
    with pytest.raises(InputError, match=message):
        make_learner("compiled", spaces_of(3, 2, False), 1).policy.predict(observation)


def test_the_fast_tanh_equals_torchs_with_its_gradient():
    inputs = torch.linspace(-50, 50, 100_001, requires_grad=True)
    fast, plain = ACTIVATIONS["tanh"](inputs), inputs.tanh()
    assert fast.grad_fn.name() != plain.grad_fn.name()
    torch.testing.assert_close(fast, plain, rtol=0, atol=3e-7)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), inputs) for out in (fast, plain)), rtol=0, atol=6e-7)


def test_making_a_torch_learner_leaves_the_users_generator_alone():
    before = torch.get_rng_state()
    make_learner("torch", spaces_of(3, 2, False), 1)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.process
@pytest.mark.slow
def test_torchs_waiting_threads_spin_only_briefly():
    """Its thread pool reads the setting once, when it is imported, and prints it on request."""
    program = "import rollick.networks.torch.network, torch; torch.ones(1000, 1000).sum()"
    inherited = {name: value for name, value in os.environ.items() if name not in ("GOMP_SPINCOUNT", "KMP_BLOCKTIME")}
    variables = inherited | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True, check=True)
    assert re.search(r"GOMP_SPINCOUNT = '3000'|KMP_BLOCKTIME='0", done.stderr)


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(InputError, match=r"device is cuda:99, but torch .* Use device=auto"):
        rollick.Trainer("CartPole-v1", {"device": "cuda:99"})
