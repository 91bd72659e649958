"""Runs an exported model in ONNX Runtime beside the live policy, and refuses one that acts otherwise.

Two runtimes round differently, so nothing is equal to the bit. Actions alone would hide a wrong graph whose best
choice happens to be the same, so the scores behind them are compared too. That also measures the rounding, and
only a difference in actions that this rounding explains is let through.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Array, Flags, Floats, NamedArrays
from rollick.base.errors import InputError, RunError
from rollick.data import nesting
from rollick.data.actions import Actions
from rollick.data.spaces import Inputs
from rollick.policies.q_policy import QPolicy
from rollick.policies.squashed import TanhPolicy
from rollick.policies.standard import StandardPolicy, has_user_module
from rollick.workflows.export.actions import ActionPart, action_parts
from rollick.workflows.export.actor import Built
from rollick.workflows.export.graph import declared
from rollick.workflows.export.samples import sample_masks, sample_part
from rollick.workflows.export.signature import Port, Signature

BATCH_SIZES = (1, 5, 58)
STEPS = 4
_RELATIVE_SLACK, _ABSOLUTE_SLACK = 1e-4, 1e-5
_ROUNDING = 1e-6
"""Some units in the last place of a float32."""
_MARGIN = 4
"""For what has been measured on one sample of rounding, and must hold for another."""
_MOST_MAGNIFIED = 0.01
"""Of the largest output. A jump in a user's module must not excuse everything."""
_EPISODE_START_SHARE = 0.25
_ONLY_FATAL_MESSAGES = 4


class Agreement(NamedTuple):
    rows: int
    near_ties: int
    """Rows in which rounding led to another choice, or to the next whole number."""
    largest_error: float
    """In a Box action of floats, in the action's units."""


class _Pair(NamedTuple):
    """Floats [row, column] from both sides."""

    live: Array
    exported: Array
    nudged: Array
    """The live policy's, for inputs that differ by rounding."""


class _Trial(NamedTuple):
    mask: Flags
    scores: _Pair
    state: _Pair
    unrounded: Floats
    """The live policy's actions as rows, before they take their spaces' dtypes."""
    predicted: NamedArrays
    outputs: NamedArrays


def compare(policy: StandardPolicy, signature: Signature, built: Built, data: bytes) -> Agreement:
    """`data` is the model as it will be written."""
    with np.errstate(invalid="ignore", over="ignore"):  # a user's module may give infinite scores
        trials = list(_trials(policy, signature, built, data))
        kept = np.concatenate([~np.isnan(trial.scores.live).any(axis=1) for trial in trials])
        if kept.mean() < 0.5:
            raise InputError("Cannot export this policy: its network gives NaN for most observations of its space.")
        trial: _Trial = _joined(trials, kept)
        _require_close(trial.state, "next_state")
        errors = _require_close(trial.scores, "the network's outputs")
        actions = policy.spaces.actions
        ties = np.zeros(len(errors), bool)
        largest_error = 0.0
        for part in action_parts(actions, signature):
            predicted, exported = trial.predicted[part.port.name], trial.outputs[part.port.name]
            explained = (_explain_values if part.is_box else _explain_choices)(part, actions, trial, errors)
            differs = (predicted != exported).reshape(len(ties), -1)
            if (wrong := (differs & ~explained).any(axis=1)).any():
                raise _mismatch(part.port.name, wrong)
            if part.port.dtype.kind == "f":
                largest_error = max(largest_error, float(np.abs(predicted.astype(np.float64) - exported).max()))
            else:
                ties |= differs.any(axis=1)
    return Agreement(len(ties), int(ties.sum()), largest_error)


def _open_model(data: bytes) -> Callable[[NamedArrays], NamedArrays]:
    """A function from the model's inputs to its outputs, by name."""
    import onnxruntime  # not before `export` has turned its telemetry off

    onnxruntime.disable_telemetry_events()  # for a program that had imported it already
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    try:
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common class
        raise RunError(f"ONNX Runtime cannot load the exported policy, so no file was written: {error}") from None
    names = [output.name for output in session.get_outputs()]

    def run(inputs: NamedArrays) -> NamedArrays:
        try:
            return dict(zip(names, session.run(names, inputs), strict=True))
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run the exported policy, so no file was written: {error}") from None

    return run


def _with_scores(built: Built, width: int) -> bytes:
    outputs = built.model.graph.output
    outputs.append(declared(Port(built.scores, np.dtype(np.float32), (width,))))
    try:
        return bytes(built.model.SerializeToString())
    finally:
        del outputs[-1]


def _trials(policy: StandardPolicy, signature: Signature, built: Built, data: bytes) -> Iterator[_Trial]:
    """Episodes of a few steps at each batch size, in which both sides go on from the exported model's state."""
    spaces = policy.spaces
    random = np.random.default_rng(0)
    run = _open_model(data)
    run_with_scores = _open_model(_with_scores(built, spaces.actions.outputs))
    size = signature.state.shape[0] if signature.state else 0
    for rows in BATCH_SIZES:
        state = random.standard_normal((rows, policy.state_size), np.float32)  # which the first step must forget
        for step in range(STEPS):
            parts = spaces.observations.parts
            arrays = {part.path: sample_part(part, policy.observation_normaliser, rows, random) for part in parts}
            observation = nesting.assemble(spaces.observation, arrays.get)
            mask = sample_masks(spaces.actions, rows, random) if signature.mask else None
            first = random.random(rows) < (_EPISODE_START_SHARE if step else 1)
            given = [(signature.mask, mask), (signature.state, state[:, :size]), (signature.episode_start, first)]
            given += [(port, arrays[path]) for path, port in signature.observations.items()]
            feed = {port.name: np.ascontiguousarray(array, port.dtype) for port, array in given if port}
            outputs = run(feed)
            exported_scores = run_with_scores(feed)[built.scores]
            for port in signature.outputs:
                if (outputs[port.name].shape, outputs[port.name].dtype) != ((rows, *port.shape), port.dtype):
                    raise _mismatch(f"the shape or type of {port.name}", np.ones(rows, bool))
            action, _ = policy.predict(observation, state, first, action_masks=mask)
            inputs, _ = spaces.encode(observation, mask)
            standardised = policy.standardise(inputs)
            scores, live_state = _scores(policy, standardised, first, state)
            _require_repeatable(scores, _scores(policy, standardised, first, state)[0])
            nudged_scores, nudged_state = _scores(policy, _nudged(policy, standardised, random), first, state)
            exported_state = outputs[signature.next_state.name] if signature.next_state else state
            yield _Trial(
                inputs.mask,
                _Pair(scores, exported_scores, nudged_scores),
                _Pair(live_state[:, :size], exported_state, nudged_state[:, :size]),
                policy.act(inputs, first, state, np.ones(rows, bool), None).action,
                {port.name: nesting.part_at(action, path) for path, port in signature.actions.items()},
                outputs,
            )
            state = np.concatenate([exported_state, live_state[:, size:]], axis=1)


def _scores(policy: StandardPolicy, standardised: Inputs, first: Flags, state: Floats) -> tuple[Floats, Floats]:
    """What `Built.scores` should be, and the next state."""
    actions = policy.spaces.actions
    network = policy.networks[0]
    scores, next_state = policy.step(standardised, first, state, network.spec.outputs[0])
    if isinstance(policy, QPolicy):
        scores = scores.reshape(len(first), -1, policy.head.quantiles)[:, : actions.choices].sum(axis=2)
    elif isinstance(policy, TanhPolicy):
        scores = np.tanh(scores[:, : actions.box_size])
    return scores, state if next_state is None else next_state


def _require_repeatable(scores: Floats, again: Floats) -> None:
    """Noise would pass for rounding, and so excuse any graph."""
    if not np.allclose(scores, again, _RELATIVE_SLACK, _ABSOLUTE_SLACK, equal_nan=True):
        raise InputError(
            "Cannot export this policy: its network gives other outputs each time for the same observations. A "
            "module of your own must draw no random numbers, and keep nothing between calls."
        )


def _nudged(policy: StandardPolicy, inputs: Inputs, random: np.random.Generator) -> Inputs:
    """Shows how far the network magnifies rounding, as one with large inputs does."""
    values = inputs.observation
    nudged = (values * (1 + _ROUNDING * random.uniform(-1, 1, values.shape))).astype(np.float32)
    if has_user_module(policy.networks[0].spec):
        nudged = np.where(values == np.rint(values), values, nudged)  # a module may take these as flags or indices
    return inputs._replace(observation=nudged)


def _joined(batches: list[Any], kept: Flags) -> Any:
    """The `kept` rows of all batches, nested as each is."""
    like = batches[0]
    if isinstance(like, dict):
        return {name: _joined([batch[name] for batch in batches], kept) for name in like}
    if isinstance(like, tuple):
        return type(like)(*(_joined(list(field), kept) for field in zip(*batches, strict=True)))
    return np.concatenate(batches)[kept]


def _require_close(pair: _Pair, what: str) -> Array:
    """How far apart the two sides are, if rounding can explain that."""
    sizes = np.abs(pair.live)
    moves = np.abs(pair.nudged - pair.live)
    finite = np.isfinite(sizes)
    typical = np.median(sizes[finite]) if finite.any() else 0.0
    slack = _ABSOLUTE_SLACK + _RELATIVE_SLACK * (np.where(finite, sizes, 0) + typical)
    slack += min(_MARGIN * moves[np.isfinite(moves)].max(initial=0), _MOST_MAGNIFIED * sizes[finite].max(initial=0))
    errors = np.where(pair.live == pair.exported, 0, np.abs(pair.live - pair.exported))
    if (wrong := ~(errors <= slack).all(axis=1)).any():
        raise _mismatch(f"{what}, by up to {errors.max():.3g},", wrong)
    return errors


def _explain_choices(part: ActionPart, actions: Actions, trial: _Trial, errors: Array) -> Array:
    """Flags [row, element]: the exported choice is allowed, and scores within rounding of the predicted one."""
    starts, counts = actions.edges[part.span], np.diff(actions.edges)[part.span]
    predicted, exported = (
        side[part.port.name].reshape(len(errors), -1).astype(np.int64) - part.start
        for side in (trial.predicted, trial.outputs)
    )
    exists = (exported >= 0) & (exported < counts)
    rows = np.arange(len(errors))[:, None]
    best, chosen = (rows, starts + predicted), (rows, starts + np.where(exists, exported, 0))
    scores = trial.scores.live
    rounding = _MARGIN * (errors[best] + errors[chosen]) + _ROUNDING * np.abs(scores[best])
    return np.asarray(exists & trial.mask[chosen] & (np.abs(scores[best] - scores[chosen]) <= rounding))


def _explain_values(part: ActionPart, actions: Actions, trial: _Trial, errors: Array) -> Array:
    """Flags [row, value]: the exported value lies between what the live one becomes if rounded down and up."""
    limits = actions.range()
    reach = np.zeros_like(trial.unrounded)
    sizes = limits.radius + np.abs(limits.centre) + np.abs(trial.unrounded[:, actions.elements :])
    reach[:, actions.elements :] = _MARGIN * limits.radius * errors[:, actions.choices :] + _ROUNDING * sizes
    assert part.port.path is not None
    least, most = (nesting.part_at(actions.decode(trial.unrounded + sign * reach), part.port.path) for sign in (-1, 1))
    exported = trial.outputs[part.port.name]
    return np.asarray((least <= exported) & (exported <= most)).reshape(len(errors), -1)


def _mismatch(what: str, wrong: Flags) -> RunError:
    return RunError(
        f"The exported policy differs from the live one in {what} for {wrong.sum()} of {len(wrong)} observations, "
        "so no file was written. A module of your own must treat each row of a batch alone. Without one, "
        "this is a fault in Rollick or in ONNX Runtime."
    )
