"""Settings that carry over alike from every tool."""

import math
from typing import Any

from rollick.workflows.convert import kinds
from rollick.workflows.convert.part import Part

BOOKKEEPING = "it concerns logs, files or hardware, and not what is learned"


def linear(start: float, end: float, steps: float | None = None) -> dict[str, Any]:
    """With no `steps`, it lasts for the run."""
    length = {} if steps is None else {"steps": max(round(steps), 1)}
    return {"schedule": "linear", "start": start, "end": end, **length}


def algorithm(part: Part, name: str, written: Any, known: dict[str, str]) -> str:
    """`known` gives the converter for each name in lower case. `algo=` wins over the name that is `written`."""
    given, own = part.ledger.given("algo.name"), known.get(str(written).lower())
    listed = ", ".join(dict.fromkeys(known.values()))
    if given is None:
        if written is None:
            part.give_up(name, f"the file does not name its algorithm. Add algo=NAME, with one of {listed}")
        if own is None:
            part.give_up(name, f"Rollick does not have the algorithm {str(written)[:60]}. It converts {listed}")
    elif (chosen := known.get(str(given).lower())) is None:
        part.give_up(name, f"algo={str(given)[:60]} does not fit this tool's files. It can be one of {listed}")
    elif chosen != own:
        if written is not None:
            part.approximated(name, f"as algo={given} asks, these settings for {written} are read as {chosen}'s")
        return chosen
    if part.find(name):
        part.ledger.map((*part.key, name), "algo.name")
    assert own is not None
    return own


def gpu(part: Part, names: str) -> None:
    """A GPU is never demanded, so that the config runs on any machine, and a small network stays on the kernels."""
    if part.ledger.is_given("device"):
        part.note(names, "adapted", "an override takes its place")
    else:
        text = "it asks for a GPU. device=auto takes one if there is one and the network gains by it, or else the CPU"
        part.note(names, "adapted", text)


def device(part: Part, names: str) -> None:
    if (name := part.read(names, "device", kinds.text, None)) in ("cpu", "auto"):
        part.put({"device": name})
    elif name:
        gpu(part, names)


def checkpoint(part: Part, name: str, tool: str) -> None:
    why = (
        f"it names a checkpoint of {tool}. Those are pickles of that tool's own objects, which Rollick never opens. "
        "Remove it to train from the start, or name a Rollick run"
    )
    part.refuse(name, why, unless="init_from")


def same_padding(kernel: int, stride: int, side: int | None) -> tuple[int, bool]:
    """The padding for TensorFlow's "same", and whether it is known to be that very padding."""
    if side is None:
        return (kernel - 1) // 2, stride == 1 and kernel % 2 == 1
    total = max((math.ceil(side / stride) - 1) * stride + kernel - side, 0)
    return math.ceil(total / 2), total % 2 == 0
