"""Settings that convert in the same way for every tool."""

import math
from typing import Any

from rollick.workflows.convert import parse
from rollick.workflows.convert.draft import Reader

BOOKKEEPING = "it concerns logs, files or hardware, and not what is learned"
NO_LAST_ACTION = "the network does not see the last action and reward"
ACTIVATIONS = {name: name for name in ("relu", "tanh", "elu", "selu", "swish", "gelu", "sigmoid", "softplus")}
ACTIVATIONS["None"] = "none"
_OFFLINE = {"bc": "bc"} | dict.fromkeys(("iql", "marwil", "cql", "crr"), "iql")


def linear(start: float, end: float, steps: float | None = None) -> dict[str, Any]:
    """With no `steps`, it lasts for the run."""
    length = {} if steps is None else {"steps": max(round(steps), 1)}
    return {"schedule": "linear", "start": start, "end": end, **length}


def piecewise(points: list[list[float]]) -> dict[str, Any]:
    return {"schedule": "piecewise", "points": points}


def ramp(start: float, end: float, first_step: int, steps: float) -> float | dict[str, Any]:
    """Holds `start` until `first_step`, and then moves to `end` over `steps`."""
    return start if start == end else piecewise([[first_step, start], [first_step + max(round(steps), 1), end]])


def algorithm(reader: Reader, name: str, written: Any, known: dict[str, str]) -> str:
    """Chooses the converter. `known` has one for each lower-case name. `algo=` wins over the `written` name."""
    given = reader.draft.given("algo.name")
    chosen = known.get(str(written if given is None else given).lower())
    if chosen is None:
        listed = ", ".join(dict.fromkeys(known.values()))
        if given is not None:
            reader.give_up(name, f"algo={str(given)[:60]} does not fit this tool's files. It can be one of {listed}")
        if written is None:
            reader.give_up(name, f"the file does not name its algorithm. Add algo=NAME, with one of {listed}")
        if counterpart := _OFFLINE.get(str(written).lower()):
            command = f"rollick train algo={counterpart} data=FILE, with the transitions as Parquet, CSV or Minari"
            reader.give_up(name, f"files for offline algorithms do not convert. In the place of {written}: {command}")
        reader.give_up(name, f"Rollick does not have the algorithm {str(written)[:60]}. It converts {listed}")
    if written is not None and chosen != known.get(str(written).lower()):
        reader.approximated(name, f"as algo={given} asks, these settings for {written} are read as {chosen}'s")
    elif written is not None and reader.find(name):
        reader.draft.map((*reader.key, name), "algo.name")
    return chosen


def gpu(reader: Reader, names: str) -> None:
    """A GPU is never required, so that the config runs on any machine, and a small network stays on the kernels."""
    text = "it asks for a GPU. device=auto uses one if there is one and the network benefits, and otherwise the CPU"
    reader.note(names, "adapted", "an override takes its place" if reader.draft.is_given("device") else text)


def device(reader: Reader, names: str) -> None:
    reader = reader.without_outside(names, "device=auto chooses")
    if (name := reader.read(names, "device", parse.text, None)) in ("cpu", "auto"):
        reader.put({"device": name})
    elif name:
        gpu(reader, names)


def checkpoint(reader: Reader, name: str, tool: str) -> None:
    why = (
        f"it names a checkpoint of {tool}. Those are pickles of that tool's own objects, which Rollick never opens. "
        "Remove it to train from the start, or name a Rollick run"
    )
    reader.refuse(name, why, unless="init_from")


def hidden_layers(reader: Reader, actor: list[int], critic: list[int]) -> None:
    reader.put({"net.hidden": actor} | ({} if critic == actor else {"net.critic_hidden": critic}))


def l2_penalty(reader: Reader, name: str, default: float | None = None) -> None:
    """Adam rescales the gradient of an L2 penalty, so no decoupled decay equals it. The number is kept as it is."""
    if coefficient := reader.read(name, "algo.weight_decay", parse.optional(parse.nonnegative), default):
        reader.put({"algo.weight_decay": coefficient})
        reader.approximated(name, "the L2 penalty becomes decoupled weight decay as in AdamW, which is usually weaker")


def gaussian_for_ou(reader: Reader, name: str, std: float) -> None:
    text = (
        f"Ornstein-Uhlenbeck noise becomes Gaussian noise of the same size, with a std of {std:.3g}. "
        "It is not correlated between steps, so a task that needs long pushes one way may not be learned"
    )
    reader.approximated(name, text)


def atoms(config: Reader, name: str) -> None:
    if (count := config.copy(name, "algo.quantiles", parse.count, 1)) > 1:
        config.approximated(name, f"{count} quantiles are learned (QR-DQN), and not the probabilities of atoms (C51)")
    config.details("v_min v_max", "C51", is_on=count > 1)


def same_padding(kernel: int, stride: int, side: int | None) -> tuple[int, bool]:
    """The symmetric padding nearest to TensorFlow's "same", and whether it is known to be exactly that."""
    if side is None:
        return (kernel - 1) // 2, stride == 1 and kernel % 2 == 1
    total = max((math.ceil(side / stride) - 1) * stride + kernel - side, 0)
    return math.ceil(total / 2), total % 2 == 0
