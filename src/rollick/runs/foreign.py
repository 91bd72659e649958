"""Recognizes other tools' checkpoints by their names, so that they are refused with the reason and never opened."""

import os
import re

from rollick.base.errors import InputError

_NAME = re.compile(r".+\.(pth|pt|pkl|pickle|ckpt|zip)|checkpoint-[0-9]+", re.IGNORECASE)
_IN_RLLIBS_FOLDER = ("rllib_checkpoint.json", "algorithm_state.pkl", "policy_state.pkl", ".is_checkpoint")


def refuse_foreign_checkpoint(path: str | os.PathLike[str]) -> None:
    text = os.fspath(path)
    if os.path.isdir(place := os.path.expanduser(text)):  # noqa: PTH111, PTH112 (these never raise)
        is_foreign = any(os.path.exists(f"{place}/{name}") for name in _IN_RLLIBS_FOLDER)  # noqa: PTH110
    else:
        is_foreign = bool(_NAME.fullmatch(text.rpartition("/")[2]))
    if is_foreign and text.lower().endswith(".zip"):
        raise InputError(
            f"{text} is an archive. If Stable-Baselines3 saved it, make a run of it: rollick import FILE env=ID. "
            "If it holds a Rollick run, unpack it first."
        )
    if is_foreign:
        raise InputError(
            f"{text} looks like a checkpoint of another tool. Those are pickles of that tool's own objects, which "
            "Rollick never opens. To train anew with the same settings, give its config file to rollick train."
        )
