"""Checks a setup request before a server builds it: which code and variables it names, and how large it is."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from rollick.algos.learner import Algorithm, Setup
from rollick.algos.registry import ALGORITHMS, find_algorithm
from rollick.algos.rnd import RNDConfig, rnd_spec
from rollick.base import imports
from rollick.base.arrays import NamedArrays
from rollick.base.config import CodeConfig, Section, validate
from rollick.base.errors import brief
from rollick.base.schedules import Ramp
from rollick.base.secret_values import references
from rollick.data.descriptions import MOST_VALUES, array_sizes
from rollick.data.replay.config import ReplayConfig
from rollick.data.spaces import Spaces
from rollick.networks.config import BUILT_IN_ENCODERS, EncoderConfig, NetConfig
from rollick.networks.custom_modules import NETWORKS
from rollick.networks.standard import actor_critic_spec
from rollick.remote_learner.batches import ReceivedData, refuse_sequences
from rollick.remote_learner.errors import Malformed, Refusal
from rollick.remote_learner.messages import SetupRequest

_MOST_SPACE_PARTS = 4096
_STATE_COPIES = 3
"""Beside a learner, a server holds its last reply, and for a moment the state that comes and the one that goes."""


def build_setup(
    request: SetupRequest, tensors: NamedArrays, allowed: Sequence[str], threads: int, device: str
) -> tuple[Algorithm, Setup]:
    """It allocates nothing that grows with the network, so the size can be checked afterwards."""
    name = request.algo.get("name")
    if not isinstance(name, str):
        raise Malformed("algo.name must be text.")
    algorithm = find_algorithm(name if ALGORITHMS.registered(name) else _allowed_name(name, allowed))
    algo = _with_allowed_code(validate(algorithm.Config, request.algo, {}, ("algo",)), allowed)
    net = _with_allowed_code(validate(NetConfig, request.net, {}, ("net",)), allowed)
    refuse_sequences(algo, net)
    spaces = _read_spaces(request.spaces)
    data = ReceivedData(tensors, request.data_chunks, spaces, request.data_memory_bytes)
    return algorithm, Setup(
        algo,
        net,
        spaces,
        request.columns,
        request.seed,
        threads=min(request.threads or threads, threads),
        may_use_fewer_threads=request.threads is None,
        device=device,
        frames=request.frames,
        open_data=(lambda: data) if request.data_chunks else None,
    )


def check_variables(request: SetupRequest, allowed: Sequence[str]) -> None:
    """Otherwise anyone with the token could have the server's secrets passed to code that sends them on."""
    for _, name in references([request.algo, request.net]):
        if name not in allowed:
            raise Refusal(
                "unsupported",
                f"the config names the variable {brief(name)}. To let runs use it, start the server with "
                "--allow-env-var and that name.",
            )


def _allowed_name(name: str, allowed: Sequence[str]) -> str:
    """The request only picks among the operator's names. The same file may lie in another folder here."""
    if name in allowed:
        return name
    for candidate in allowed:
        if _without_folder(candidate) == _without_folder(name):
            return candidate
    shown = brief(_without_folder(name), 200)
    raise Refusal(
        "unsupported", f"{shown} is not Rollick's own code. To use it, start the server with --allow {shown}."
    )


def _without_folder(name: str) -> str:
    return re.split(r"[/\\]", name)[-1] if imports.names_code(name) else name


def _with_allowed_code(value: Any, allowed: Sequence[str]) -> Any:
    """A copy of a config's section, in which all code is named as --allow names it."""
    if isinstance(value, dict):
        return {key: _with_allowed_code(item, allowed) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_allowed_code(item, allowed) for item in value]
    if not isinstance(value, Section):
        return value
    if isinstance(value, Ramp) and value.steps is None:
        raise Malformed(f"a {value.schedule} schedule must give its steps.")
    changes = {key: _with_allowed_code(item, allowed) for key, item in value}
    if isinstance(value, EncoderConfig | CodeConfig):
        is_built_in = isinstance(value, EncoderConfig) and value.id in BUILT_IN_ENCODERS
        if not is_built_in and not NETWORKS.registered(value.id):
            changes["id"] = _allowed_name(value.id, allowed)
    return value.model_copy(update=changes)


def _read_spaces(description: dict[str, Any]) -> Spaces:
    try:
        sizes = [size for side in ("observation", "action") for size in array_sizes(description[side])]
        if len(sizes) > _MOST_SPACE_PARTS or sum(sizes) > MOST_VALUES:
            limits = f"{MOST_VALUES:,} values or {_MOST_SPACE_PARTS:,} parts"
            raise Refusal("unsupported", f"the spaces have more than {limits}.")
        return Spaces.from_description(description)
    except (LookupError, TypeError, ValueError, ArithmeticError, AssertionError, AttributeError) as error:
        raise Malformed(f"spaces cannot be read: {brief(error, 200)}") from None


def checked_size(algorithm: Algorithm, setup: Setup, limit: int, data_bytes: int = 0) -> int:
    """The bytes that the learner needs, if they are within the limit. The replay buffer stays with the run."""
    algo = setup.algo
    if isinstance(getattr(algo, "replay", None), ReplayConfig):
        algo = algo.model_copy(update={"replay": ReplayConfig(size=1)})
    needs = algorithm.memory_bytes(dataclasses.replace(setup, algo=algo))
    cost = actor_critic_spec(setup.net, setup.spaces).cost()
    needs["the copies of the network of net.hidden that are sent"] = 12 * _STATE_COPIES * cost.parameters
    if setup.open_data:
        samples = getattr(algo, "cloning_minibatch", 0)
        needs["the activations for algo.cloning_minibatch"] = 16 * samples * cost.activations
    if isinstance(rnd := getattr(algo, "rnd", None), RNDConfig):
        cost = rnd_spec(rnd, setup.spaces).cost()
        samples = min(setup.algo.minibatch, setup.algo.rollout * setup.columns)
        weight_bytes = (16 + 12 * _STATE_COPIES) * cost.parameters
        needs["the networks of algo.rnd"] = weight_bytes + 16 * samples * cost.activations
    needs["data"] = data_bytes
    if (total := sum(needs.values())) > limit:
        raise Refusal(
            "unsupported",
            f"this learner needs about {total // 10**6:,} MB, and the server's --max-memory-mb is {limit // 10**6:,}. "
            f"The largest part is {max(needs, key=needs.__getitem__)}.",
        )
    return total
