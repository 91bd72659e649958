"""Messages: JSON fields and named tensors in one safetensors body. See docs/reference/learner_protocol.md."""

import hashlib
import json
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
import pydantic
import safetensors.numpy
from numpy.typing import DTypeLike
from pydantic import Field

from rollick.base.arrays import Array, NamedArrays
from rollick.remote_learner.errors import Malformed
from rollick.runs import trees

PROTOCOL = 1
ROOT = f"/v{PROTOCOL}"
TENSORS = "application/x-safetensors"
MOST_BATCHES = 256
"""The limit for one request. It bounds the time that a request takes, and the work that a failure loses."""
CHUNK_BYTES = 2**18
"""A body is sent in parts of this size. Larger ones cost page faults, and smaller ones cost calls."""
_MOST_HEADER_BYTES = 8 * 10**6

_Whole = Annotated[int, Field(ge=0, lt=2**63)]
_Count = Annotated[int, Field(ge=1, lt=2**31)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Fields(pydantic.BaseModel):
    """Unknown fields are ignored, so that some can be added without a new version of the protocol."""

    model_config = pydantic.ConfigDict(frozen=True, strict=True, defer_build=True)

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        try:
            return cls.model_validate_json(text)
        except pydantic.ValidationError as failure:
            first = failure.errors()[0]
            raise Malformed(f"{'.'.join(map(str, first['loc']))[:100] or 'the message'}: {first['msg']}.") from None


class About(Fields):
    protocol: int
    server: str
    max_body_bytes: _Whole


class SetupRequest(Fields):
    algo: dict[str, Any]
    net: dict[str, Any]
    spaces: dict[str, Any]
    columns: Annotated[int, Field(ge=0, lt=2**31)]
    seed: Annotated[int, Field(ge=0, lt=2**64)]
    frames: _Count = 1
    threads: _Count | None = None
    data_chunks: _Whole = 0
    data_memory_bytes: _Whole = 2**30


class SetupReply(Fields):
    optimizer_format: Annotated[str, Field(min_length=1, max_length=100)]
    description: str = ""


class RateChange(Fields):
    """How self-play changes the scheduled learning rate."""

    factor: _Amount = 1.0
    fixed: _Amount | None = None

    def apply(self, scheduled: float) -> float:
        return self.fixed if self.fixed is not None and scheduled else scheduled * self.factor


class SegmentFields(Fields):
    first_column: _Whole = 0


class UpdateRequest(Fields):
    update: _Whole
    state_hash: _Hash
    steps: _Whole
    version: Annotated[int, Field(ge=0, lt=2**31)]
    rate: RateChange = Field(default_factory=RateChange)
    segment: SegmentFields | None = None
    transitions: Annotated[int, Field(ge=0, le=MOST_BATCHES)] = 0
    observed: list[SegmentFields] = Field(default_factory=list)
    wants_priorities: bool = False


class BatchResult(Fields):
    gradient_steps: _Whole
    metrics: dict[str, float | None]


class UpdateReply(Fields):
    update: _Whole
    state_hash: _Hash
    version: Annotated[int, Field(ge=0, lt=2**31)]
    seconds: _Amount
    results: list[BatchResult]


class PackedState(NamedTuple):
    """All that an update starts from and changes. Its hash is of the bytes, so servers need no canonical form."""

    weights: bytes
    optimiser: bytes
    """In the server's format, or empty for a new optimizer. The field's name is part of the protocol."""

    def hash(self) -> str:
        digest = hashlib.sha256(self.weights)
        digest.update(self.optimiser)
        return digest.hexdigest()

    def tensors(self) -> NamedArrays:
        return {f"state/{name}": np.frombuffer(data, np.uint8) for name, data in self._asdict().items()}

    @classmethod
    def read(cls, tensors: NamedArrays) -> Self:
        return cls._make(take(tensors, f"state/{name}", np.uint8, (None,)).tobytes() for name in cls._fields)


FieldsType = TypeVar("FieldsType", bound=Fields)


def pack(fields: Fields, tensors: NamedArrays) -> bytes:
    return trees.pack_arrays(tensors, {"message": fields.model_dump_json()})


def unpack(kind: type[FieldsType], body: bytes) -> tuple[FieldsType, NamedArrays]:
    return kind.parse(metadata_of(body, "message")), tensors_of(body)


def _header(body: bytes) -> bytes:
    size = int.from_bytes(body[:8], "little")
    if size > min(len(body) - 8, _MOST_HEADER_BYTES):
        raise Malformed(f"this is no safetensors file with a header of at most {_MOST_HEADER_BYTES:,} bytes.")
    return body[8 : 8 + size]


def metadata_of(body: bytes, key: str) -> str:
    try:
        text = json.loads(_header(body))["__metadata__"][key]
    except (ValueError, LookupError, TypeError, RecursionError):
        text = None
    if not isinstance(text, str):
        raise Malformed(f"this is no safetensors file with the metadata key {key!r}.")
    return text


def tensors_of(body: bytes) -> NamedArrays:
    _header(body)
    try:
        arrays = safetensors.numpy.load(body)
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, OverflowError) as error:
        raise Malformed(f"the tensors cannot be read: {str(error)[:200]}") from None
    # Kernels are compiled for arrays that are writable and aligned.
    return {name: np.require(array, requirements=("C", "A", "W")) for name, array in arrays.items()}


def take(tensors: NamedArrays, name: str, dtype: DTypeLike, shape: tuple[int | None, ...]) -> Array:
    """The tensor, if it has this type and shape. None stands for any size."""
    wanted = f"{np.dtype(dtype)} [{', '.join('any' if size is None else str(size) for size in shape)}]"
    if (array := tensors.get(name)) is None:
        raise Malformed(f"the tensor {name} is missing; it must be {wanted}.")
    fits = array.ndim == len(shape) and all(size in (None, real) for size, real in zip(shape, array.shape, strict=True))
    if array.dtype != dtype or not fits:
        raise Malformed(f"the tensor {name} is {array.dtype} {list(array.shape)}, but it must be {wanted}.")
    if array.dtype == bool and array.size and array.view(np.uint8).max() > 1:
        raise Malformed(f"the tensor {name} holds flags other than 0 and 1.")
    return array


def read_weights(packed: bytes, like: NamedArrays) -> NamedArrays:
    """Refuses weights whose names, types or shapes are not those of `like`."""
    weights = tensors_of(packed)
    if unknown := sorted(weights.keys() - like.keys()):
        raise Malformed(f"the weights hold {unknown[0][:100]}, which this network lacks.")
    return {name: take(weights, name, array.dtype, array.shape) for name, array in like.items()}
