"""However a request is damaged, a server applies it or refuses it: it never fails in a way of its own."""

import json
import os
from contextlib import closing, suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from rollick.remote_learner import messages
from rollick.remote_learner.errors import Malformed, Refusal
from rollick.remote_learner.learner_pool import LearnerId, LearnerPool, PoolSettings
from rollick.runs import trees
from support.remote_runs import DQN, PPO, write_steps
from support.remote_servers import recorded

EXAMPLES = int(os.environ.get("ROLLICK_TEST_EXAMPLES", 50))
NAME, LIMITS = LearnerId("run", "policy"), PoolSettings(memory_bytes=10**8, learners=1)
ODD = st.sampled_from([None, True, -1, 0, 1, 3, 2**31, 2**70, 0.5, 1e300, "", "text", [], [0], [[]], {}, {"a": 1}])


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _damage_json(draw, message):
    holder, key = draw(st.sampled_from(list(_places(message))))
    if draw(st.integers(0, 4)):
        holder[key] = json.loads(json.dumps(draw(ODD)))
    else:
        del holder[key]


def _misshapen(draw, array):
    """Of another type, or with another size or count of axes."""
    axis = draw(st.integers(0, array.ndim - 1))
    ways = [
        array[None],
        array.astype(np.float64),
        np.zeros(np.add(array.shape, np.arange(array.ndim) == axis), array.dtype),
    ]
    return np.ascontiguousarray(draw(st.sampled_from(ways)))


@st.composite
def damaged(draw, body):
    message, tensors = json.loads(messages.metadata_of(body, "message")), messages.tensors_of(body)
    kind = draw(st.sampled_from(["bytes", "fields", "fields", *["tensor", "values"] * bool(tensors)]))
    if kind == "bytes":
        place = draw(st.integers(0, len(body) - 1) | st.integers(0, 8))
        return body[:place] + draw(st.binary(max_size=2)) + body[place + draw(st.sampled_from([1, 2, len(body)])) :]
    name = draw(st.sampled_from(sorted(tensors))) if tensors else None
    if kind == "fields":
        _damage_json(draw, message)
    elif kind == "tensor":
        tensors[name] = _misshapen(draw, tensors[name])
    else:
        tensors[name].view(np.uint8).flat = draw(st.binary(min_size=1, max_size=8).map(list))
    return safetensors.numpy.save(tensors, {"message": json.dumps(message)})


@pytest.fixture(params=[PPO | {"data": "steps.csv"}, DQN], ids=["segment", "transitions"])
def bodies(request, threaded):
    write_steps()
    setup, updates = recorded(request.param, threaded, 2)
    return setup, updates[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.learning
def test_a_damaged_setup_is_built_or_refused(bodies):
    @settings(max_examples=EXAMPLES)
    @given(damaged(bodies[0]))
    def check(body):
        with suppress(Refusal), closing(LearnerPool(LIMITS)) as pool:
            pool.open(NAME, body)

    check()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.learning
def test_a_damaged_update_is_applied_or_refused_and_spoils_nothing(bodies):
    setup, update = bodies
    with closing(LearnerPool(LIMITS)) as pool:
        pool.open(NAME, setup)
        served = pool._touch(NAME)

        def apply(body):
            served._latest = None  # or the first reply would answer all
            return messages.unpack(messages.UpdateReply, pool.update(NAME, body))[0].state_hash

        @settings(max_examples=EXAMPLES)
        @given(damaged(update))
        def check(body):
            with suppress(Refusal):
                apply(body)
            assert apply(update) == expected

        expected = apply(update)
        check()


def test_every_tensor_that_a_learner_reads_must_have_its_type_and_shape(bodies):
    setup, update = bodies
    request, tensors = messages.unpack(messages.UpdateRequest, update)
    unread = {f"segment/{name}" for name in ("acted", "value", "advantage", "return")}
    with closing(LearnerPool(LIMITS)) as pool:
        pool.open(NAME, setup)
        for name in tensors.keys() - unread:
            wider = np.zeros((*tensors[name].shape[:-1], tensors[name].shape[-1] + 1), tensors[name].dtype)
            for wrong in (tensors[name][None], tensors[name].astype(np.float64), wider):
                with pytest.raises(Malformed):
                    pool.update(NAME, messages.pack(request, tensors | {name: wrong}))

        state = messages.PackedState.read(tensors)
        twice = trees.pack_arrays({"a": np.zeros(9, np.uint8)}, {"state": json.dumps({"x": [{"$bytes": "a"}] * 2})})
        for reason, optimiser in {"does not fit": trees.pack({}), "stored state is not valid": twice}.items():
            altered = state._replace(optimiser=optimiser)
            with pytest.raises(Malformed, match=reason):
                pool.update(
                    NAME,
                    messages.pack(
                        request.model_copy(update={"state_hash": altered.hash()}), tensors | altered.tensors()
                    ),
                )
