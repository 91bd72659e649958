"""Reads Stable-Baselines3's files, within limits and without running the code that they name or hold."""

import base64
import io
import json
import pickletools
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Doubles, NamedArrays
from rollick.base.errors import InputError
from rollick.workflows.importing import pickles

MAX_WEIGHTS_BYTES = 2**30
MAX_SETTINGS_BYTES = 2**27
"""Both are unpacked sizes. The settings hold each env's last observation, and so does a VecNormalize."""
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, AssertionError, RecursionError, EOFError, OverflowError)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Explains the errors that come from a file that is not what it should be."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is no {kind}, or is damaged: {cause[:200]}.") from None


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    """Also from within a folder, as an archive has that was unpacked and packed again."""
    found = [info for info in archive.infolist() if f"/{info.filename}".endswith(f"/{name}")]
    if len(found) != 1:
        raise ValueError(f"it holds {len(found) or 'no'} files called {name}")
    if found[0].file_size > limit:
        raise ValueError(f"its {name} is too large: the limit is {limit // 2**20:,} MiB")
    if found[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile cannot limit the others
        raise ValueError("it was packed again with another method than deflate")
    with archive.open(found[0]) as member:
        return member.read(found[0].file_size + 1)  # the stated size may be false


def _tensors(data: bytes) -> NamedArrays:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        stored = pickles.mapping(pickles.read(_member(archive, "data.pkl", MAX_SETTINGS_BYTES)))
        tensors = {}
        room = MAX_WEIGHTS_BYTES
        for name, value in stored.items():
            if value is not None and not name.partition(".")[0].endswith("_target"):
                tensors[name] = pickles.tensor(value, lambda key: _member(archive, f"data/{key}", MAX_WEIGHTS_BYTES))
                room -= tensors[name].nbytes
            if room < 0:
                raise ValueError(f"its weights are too large: the limit is {MAX_WEIGHTS_BYTES // 2**20:,} MiB")
    return tensors


class Model:
    """What `model.save` wrote. Target networks and optimizers are left out."""

    def __init__(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            self._data: dict[str, Any] = dict(json.loads(_member(archive, "data", MAX_SETTINGS_BYTES)))
            if not any(name.endswith("policy.pth") for name in archive.namelist()):
                raise ValueError("it has no policy.pth, as those of the TensorFlow library Stable Baselines have none")
            self.tensors = _tensors(_member(archive, "policy.pth", MAX_WEIGHTS_BYTES))
            has_variables = "ent_coef" in self._data and "tau" in self._data
            self.variables = _tensors(_member(archive, "pytorch_variables.pth", 2**20)) if has_variables else {}
        self.options = pickles.mapping(self.get("policy_kwargs") or {})
        """Its `policy_kwargs`."""
        self.observation_space = _space(self.get("observation_space"))
        self.action_space = _space(self.get("action_space"))

    def __contains__(self, name: str) -> bool:
        return name in self._data

    def get(self, name: str) -> Any:
        """An attribute: a plain value, one of `pickles`' stand-ins, or None."""
        value = self._data.get(name)
        is_pickled = isinstance(value, dict) and ":serialized:" in value
        return pickles.read(base64.b64decode(value[":serialized:"])) if is_pickled else value  # type: ignore[index]

    def numbers_in(self, name: str) -> set[float]:
        """All that an attribute holds, as a schedule does in its fields, its constants or its closure."""
        value = self._data[name]
        opcodes = pickletools.genops(base64.b64decode(value[":serialized:"]))
        return {argument for _, argument, _ in opcodes if isinstance(argument, float)}


def _space(stored: Any) -> Any:
    fields = pickles.mapping(stored)
    kind = pickles.name_of(stored).rpartition(".")[2]
    match kind:
        case "Box":
            low, high = (pickles.array(fields[bound]) for bound in ("low", "high"))
            return gym.Box(low, high, low.shape, low.dtype.type)
        case "Discrete":
            return gym.Discrete(int(pickles.array(fields["n"])), start=int(pickles.array(fields.get("start", 0))))
        case "MultiDiscrete":
            start = pickles.array(fields["start"]) if "start" in fields else None
            return gym.MultiDiscrete(pickles.array(fields["nvec"]), start=start)
        case "MultiBinary":
            return gym.MultiBinary([int(pickles.array(size)) for size in fields.get("_shape") or fields["shape"]])
        case "Dict":
            return gym.Dict([(key, _space(part)) for key, part in pickles.mapping(fields["spaces"]).items()])
    raise InputError(f"The model has a space of the class {kind[:60]}, which cannot be imported.")


class Moments(NamedTuple):
    count: int  # type: ignore[assignment]
    mean: Doubles
    variance: Doubles
    """With VecNormalize's epsilon."""


class Normalizer(NamedTuple):
    """What `VecNormalize.save` wrote."""

    observations: dict[str | None, Moments]
    """By the key of a Dict, or else under None. It is empty if they were not normalised."""
    returns: Moments | None
    clip: float


def read_normalizer(path: Path) -> Normalizer:
    with path.open("rb") as file:
        data = file.read(MAX_SETTINGS_BYTES + 1)
    if len(data) > MAX_SETTINGS_BYTES:
        raise ValueError(f"it is too large: the limit is {MAX_SETTINGS_BYTES // 2**20:,} MiB")
    fields = pickles.mapping(pickles.read(data))

    def moments(stored: Any) -> Moments:
        count, mean, variance = (pickles.array(pickles.mapping(stored)[name]) for name in ("count", "mean", "var"))
        variance = variance.astype(np.float64) + float(fields["epsilon"])
        if not (np.isfinite([mean, variance]).all() and (variance > 0).all()):
            raise ValueError("its statistics are not finite")
        return Moments(max(int(count), 1), mean.astype(np.float64), variance)

    stored = fields["obs_rms"] if fields["norm_obs"] else {}
    by_key = stored if isinstance(stored, dict) else {None: stored}
    returns = moments(fields["ret_rms"]) if fields["norm_reward"] else None
    return Normalizer({key: moments(each) for key, each in by_key.items()}, returns, float(fields["clip_obs"]))
