"""Every form of an action mask gives the same flags."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rollick.data.actions import Actions

shapes = st.sampled_from([(1,), (2,), (3,), (2, 2), (1, 3)])
discrete = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-2, 2)),
    st.builds(
        lambda shape, seed: spaces.MultiDiscrete(np.random.default_rng(seed).integers(1, 4, shape)),
        shapes,
        st.integers(0, 9),
    ),
    st.builds(spaces.MultiBinary, shapes),
)


def nest(parts):
    listed = st.lists(parts, min_size=1, max_size=3)
    return listed.map(spaces.Tuple) | listed.map(lambda items: spaces.Dict(list(zip("zay", items, strict=False))))


action_spaces = st.recursive(discrete | st.just(spaces.Box(0, 1, (2,))), nest, max_leaves=4).filter(
    lambda space: Actions(space).choices
)


def draw_mask(draw, space, batch):
    """A mask in any of the forms that `space` allows, and its flags [row, choice], worked out naively."""
    rows, dtype = batch or 1, draw(st.sampled_from([bool, np.int8, np.int64, np.float32]))

    def shown(flags):
        array = flags.astype(dtype) if batch else flags[0].astype(dtype)
        return array.tolist() if draw(st.booleans()) else array

    if isinstance(space, spaces.Box):
        return None, np.ones((rows, 0), bool)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_dict = isinstance(space, spaces.Dict)
        masks, parts = zip(
            *(draw_mask(draw, part, batch) for part in (space.values() if is_dict else space)), strict=True
        )
        flags = np.hstack(parts)
        nested = dict(reversed(list(zip(space, masks, strict=True)))) if is_dict else masks
    else:
        counts = (
            2 * np.ones(space.shape, int) if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
        )
        counts = np.array(space.n) if counts is None else counts
        random = np.random.default_rng(draw(st.integers(0, 999)))
        parts = iter([random.random((rows, count)) < 0.5 for count in counts.ravel()])
        taken = []

        def by_element(counts):
            if counts.ndim:
                return tuple(map(by_element, counts))
            taken.append(next(parts))
            return shown(taken[-1])

        nested = by_element(counts)
        flags = np.hstack(taken)
    form = draw(st.sampled_from(["nested", "nested", "nested", "flat", "none"]))
    if form == "none":
        return None, np.ones_like(flags)
    return shown(flags) if form == "flat" else nested, flags


@given(action_spaces, st.sampled_from([None, 1, 2, 3]), st.data())
def test_flat_nested_and_partial_masks_give_their_flags(space, batch, data):
    mask, expected = draw_mask(data.draw, space, batch)
    flags = Actions(space).encode_mask(mask, batch)
    assert flags.dtype == bool and np.array_equal(flags, expected)


TWO = spaces.Discrete(2)


@pytest.mark.parametrize(
    ("space", "mask", "batch"),
    [
        (TWO, [0, 2], None),
        (TWO, [0, -np.inf], None),
        (TWO, [1, np.nan], None),
        (TWO, [1, 1, 1], None),
        (TWO, [1, 1], 2),
        (spaces.Discrete(3), np.ones((3, 2)), 2),
        (spaces.MultiDiscrete([2, 3]), ([1, 1, 1], [1, 1]), None),
        (spaces.MultiBinary(3), [1, 1, 1], None),
        (spaces.Dict(a=TWO), {"b": [1, 1]}, None),
        (spaces.Tuple([TWO, TWO]), ([1, 1],), None),
        (spaces.Box(0, 1, (2,)), [1, 1], None),
    ],
)
def test_what_is_no_mask_is_refused(space, mask, batch):
    with pytest.raises(ValueError, match="action mask"):
        Actions(space).encode_mask(mask, batch)


def test_each_element_needs_a_choice():
    actions = Actions(spaces.MultiDiscrete([2, 2]))
    assert actions.allow_a_choice(np.array([[0, 1, 1, 0]], bool))
    assert not actions.allow_a_choice(np.array([[0, 1, 1, 0], [1, 1, 0, 0]], bool))
