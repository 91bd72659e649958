"""Random nested spaces, and an env that has them and refuses any action outside them."""

import gymnasium
import numpy as np
from gymnasium import spaces as gym

DISCRETE = ("discrete", "multi-discrete", "multi-binary")
BOUNDED = ("box", "integer box")
UNBOUNDED = ("unbounded box", "half-bounded box")
FOREIGN = {
    "text": lambda: gym.Text(5),
    "sequence": lambda: gym.Sequence(gym.Discrete(2)),
    "graph": lambda: gym.Graph(gym.Box(0, 1, (2,)), None),
    "one-of": lambda: gym.OneOf([gym.Discrete(2), gym.Box(0, 1)]),
}
_SHAPES = [(), (1,), (2,), (3,), (17,), (1, 1), (2, 3), (2, 1, 3)]
_IMAGES = [(16, 16), (17, 16, 3), (1, 16, 18), (2, 16, 16, 1)]
_KEYS = ["z", "a", "left arm", "ü", "0", "observation", "action", "state", "x/y", "x.y", "Z", 3]


def pick(random, options):
    return options[random.integers(len(options))]


def _box(random, kind, shape):
    dtype = pick(random, [np.float32, np.float32, np.float64, np.float16])
    low = (random.normal(size=shape) * pick(random, [0.1, 1, 100])).astype(dtype)
    high = (low + random.choice([0, 0.3, 2, 50], shape, p=[0.1, 0.3, 0.3, 0.3])).astype(dtype)
    low, high = np.array(low), np.array(high)
    far = pick(random, [np.inf, np.finfo(dtype).max]) if dtype != np.float16 else np.inf
    if kind == "unbounded box":
        low[...], high[...] = -far, far
    elif kind == "half-bounded box":
        side, sign = pick(random, [(low, -1), (high, 1)])
        side.flat[0] = sign * far
    return gym.Box(low, high, shape, dtype)


def _leaf(random, kind):
    shape = pick(random, _SHAPES)
    whole = pick(random, [np.int64, np.int64, np.int32, np.int8, np.uint8, np.uint64])
    least = -5 * (np.dtype(whole).kind == "i")
    match kind:
        case "discrete":
            return gym.Discrete(int(random.integers(1, 6)), start=int(random.integers(least, 6)), dtype=whole)
        case "multi-discrete":
            shape = shape or (2,)
            return gym.MultiDiscrete(random.integers(1, 5, shape), whole, start=random.integers(least, 6, shape))
        case "multi-binary":
            return gym.MultiBinary(list(shape) or 2)
        case "integer box":
            is_flags = random.random() < 0.2
            return gym.Box(0, 1, shape, np.bool_) if is_flags else gym.Box(least, pick(random, [1, 99]), shape, whole)
        case "image":
            return gym.Box(0, 255, pick(random, _IMAGES), np.uint8)
        case "empty":
            return pick(random, [gym.Box(0, 1, (0,)), gym.Box(0, 1, (2, 0)), gym.Dict(), gym.Tuple([])])
    return FOREIGN[kind]() if kind in FOREIGN else _box(random, kind, shape)


def _nested(random, parts):
    if len(parts) == 1 and random.random() < 0.75:
        return parts[0]
    cuts = sorted({0, len(parts), *random.integers(len(parts), size=2).tolist()})
    inner = [_nested(random, parts[start:stop]) for start, stop in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    if random.random() < 0.4:
        return gym.Tuple(inner)
    return gym.Dict([(_KEYS[at], part) for at, part in zip(random.permutation(len(_KEYS)), inner, strict=False)])


def draw_space(kinds, seed):
    """One that holds an array of each of these kinds."""
    random = np.random.default_rng(seed)
    return _nested(random, [_leaf(random, kind) for kind in kinds])


def _sample(space, random):
    if isinstance(space, gym.Dict):
        return {key: _sample(part, random) for key, part in space.items()}
    if isinstance(space, gym.Tuple):
        return tuple(_sample(part, random) for part in space)
    if isinstance(space, gym.Box):
        low, high = (np.clip(side.astype(float), -1e3, 1e3) for side in (space.low, space.high))
        return np.asarray(np.clip(np.asarray(random.uniform(low, high)).astype(space.dtype), space.low, space.high))
    if isinstance(space, gym.MultiBinary):
        return random.integers(2, size=space.shape).astype(space.dtype)
    counts = space.n if isinstance(space, gym.Discrete) else space.nvec
    return (random.integers(np.int64(counts)) + np.int64(space.start)).astype(space.dtype)


def _arrays(space, value=None):
    """Each array's space, with its part of `value`."""
    if not isinstance(space, gym.Dict | gym.Tuple):
        return [(space, value)]
    parts = space.items() if isinstance(space, gym.Dict) else enumerate(space)
    return [pair for key, part in parts for pair in _arrays(part, None if value is None else value[key])]


def _choice_counts(space):
    if isinstance(space, gym.MultiBinary):
        return [2] * int(np.prod(space.shape))
    return np.ravel(getattr(space, "nvec", getattr(space, "n", []))).tolist()


class Drawn(gymnasium.Env):
    """`mask` says where one is given: in the "observation", the "info", or by the "method". Rewards follow actions."""

    def __init__(self, observations, actions, mask, seed):
        self._seen, self.action_space = draw_space(observations, [seed, 0]), draw_space(actions, [seed, 1])
        self._counts = [count for space, _ in _arrays(self.action_space) for count in _choice_counts(space)]
        self.observation_space, self._mask_place = self._seen, mask
        if mask == "observation":
            self.observation_space = gym.Dict(seen=self._seen, action_mask=gym.MultiBinary(sum(self._counts) or 1))
        if mask == "method":
            self.action_masks = lambda: self.mask

    def _observe(self):
        random = self.np_random
        observation, self.mask = _sample(self._seen, random), None
        if self._mask_place:
            parts = [(random.random(n) < 0.5) | (np.arange(n) == random.integers(n)) for n in self._counts]
            self.mask = np.concatenate(parts).astype(np.int8)
        if self._mask_place == "observation":
            observation = {"seen": observation, "action_mask": self.mask}
        return observation, {"action_mask": self.mask} if self._mask_place == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps_left = self.np_random.integers(1, 9)
        return self._observe()

    def step(self, action):
        arrays, chosen = _arrays(self.action_space, action), []
        for space, value in arrays:
            assert (value.dtype, value.shape) == (space.dtype, space.shape), f"{value!r} is not of {space}"
            assert space.contains(value), f"{value!r} is outside {space}"
            if not isinstance(space, gym.Box):
                chosen += np.ravel(np.int64(value) - np.int64(getattr(space, "start", 0))).tolist()
        if self._mask_place:
            assert self.mask[np.cumsum(self._counts) - self._counts + chosen].all(), f"{action} is masked"
        reward = np.sin(sum(np.sum(value, dtype=float) for _, value in arrays))
        self._steps_left -= 1
        is_over, is_terminal = bool(self._steps_left == 0), bool(self.np_random.random() < 0.5)
        observation, info = self._observe()
        return observation, float(reward), is_over and is_terminal, is_over and not is_terminal, info
