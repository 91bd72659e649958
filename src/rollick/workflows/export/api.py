"""`export`: a policy as one ONNX file, which acts without Rollick."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.base.errors import InputError, brief, require_extra
from rollick.base.new_files import checked_path, drafted, writing
from rollick.config.given import Overrides
from rollick.config.policy_configs import sections_for
from rollick.config.reading import from_mapping
from rollick.config.stored_config import stored_settings
from rollick.policies.policy import Policy
from rollick.policies.preprocessing import Preprocessed
from rollick.policies.standard import StandardPolicy
from rollick.runs import locate
from rollick.runs.checkpoint import Checkpoint
from rollick.runs.files import to_json
from rollick.training.stored import rebuild
from rollick.workflows.export.signature import Signature

FORMAT = 1
"""Of the inputs, the outputs and the metadata."""


@dataclass(frozen=True)
class Export:
    """A file that was written, and how it compared with the live policy."""

    path: Path
    size_bytes: int
    checkpoint: str | None
    """None if a policy was given rather than a run."""
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    checked_observations: int
    near_ties: int
    """Observations for which rounding led to another choice, or to the next whole number."""
    largest_action_error: float
    """Among Box actions of floats, in their own units."""

    def __fspath__(self) -> str:
        return str(self.path)

    def summary(self) -> dict[str, Any]:
        """What `rollick export --json` prints."""
        return dataclasses.asdict(self) | {"path": str(self.path)}


def export(
    source: Policy | str | os.PathLike[str],
    file: str | os.PathLike[str],
    /,
    overrides: Overrides = None,
    *,
    policy: str | None = None,
    trust_code: bool = False,
) -> Export:
    """Writes a new ONNX file that takes the actions of `predict`, once ONNX Runtime has shown that it does.

    `source` is a policy, or a run as `load` takes it, with the same `overrides`, `policy` and `trust_code`.
    """
    for module in ("onnx", "onnxruntime"):
        require_extra(module, "export", "Export")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # once imported, ONNX Runtime would otherwise report to its makers
    path = checked_path(file, (".onnx",))
    saved = None
    facts: dict[str, Any] = {"steps": None, "selector": None}
    if not isinstance(source, Policy):
        reference = locate.parse_reference(source)
        saved = locate.open_checkpoint(reference)
        _refuse_stored_python(saved, policy)
        facts = {"steps": saved.manifest["steps"], "selector": reference.selector or None}
        source = rebuild(saved, policy, from_mapping(overrides), trust_code)
    elif overrides or policy is not None:
        raise InputError("overrides and policy= choose from a run, but export was given a policy.")

    from rollick.workflows.export import actor, comparison

    live = _exportable(source)
    signature = Signature(live)
    inputs, outputs = ([port.describe() for port in ports] for ports in (signature.inputs, signature.outputs))
    built = actor.build(live, signature)
    spaces = live.spaces.without_state().describe()
    origin = {"kind": live.kind, **_origin_of(source), **facts}
    metadata = {"format": FORMAT, "inputs": inputs, "outputs": outputs, "spaces": spaces, "origin": origin}
    for key, value in metadata.items():
        built.model.metadata_props.add(key=f"rollick.{key}", value=to_json(value))
    data = built.model.SerializeToString()
    agreement = comparison.compare(live, signature, built, data)
    with drafted(path) as draft, writing(path):
        draft.write_bytes(data)
    return Export(path, len(data), str(saved.path) if saved else None, inputs, outputs, *agreement)


def _refuse_stored_python(saved: Checkpoint, name: str | None) -> None:
    """Before the policy is rebuilt, so that nobody is asked to trust code for nothing."""
    entry = saved.policy(name)
    with saved.interpreting():
        if entry.description["kind"] == "custom" and "weights" in entry.contents:
            algorithm = sections_for(stored_settings(saved), entry.name).get("algo", "name")
            raise _custom(f"The policy of the algorithm {brief(algorithm, 200)}")
        if preprocessor := entry.description.get("net", {}).get("preprocessor"):
            raise _preprocessed(preprocessor["id"])


def _custom(what: str) -> InputError:
    return InputError(f"{what} cannot be exported: it chooses its actions by Python code of its own.")


def _preprocessed(name: str) -> InputError:
    return InputError(
        f"This policy cannot be exported: net.preprocessor ({brief(name, 200)}) is Python code, which an ONNX file "
        "cannot hold. Train with that work in a torch module as net.encoder, or in one of env.wrappers."
    )


def _exportable(policy: Policy) -> StandardPolicy:
    """As `load` would give it: a Trainer's may compute in bf16, or on a GPU."""
    if isinstance(policy, Preprocessed):
        preprocessor = _exportable(policy.inner).net.preprocessor
        raise _preprocessed(preprocessor.id if preprocessor else type(policy).__name__)
    if not isinstance(policy, StandardPolicy):
        raise _custom(type(policy).__name__)
    device = policy.networks[0].device
    if device.name == "cpu" and device.precision == "float32":
        return policy
    return type(policy).from_description(policy.describe(), policy.weights())


def _origin_of(policy: Policy) -> dict[str, Any]:
    """Nothing of the user's folders: not the run's name, and not the env's arguments."""
    origin = policy.origin
    env = origin.env if origin else {}
    name = env.get("id")
    return {
        "run_id": origin.run_id if origin else None,
        "policy": origin.name if origin else None,
        "env": re.split(r"[/\\]", name)[-1] if isinstance(name, str) and ".py:" in name else name,
        "frame_stack": env.get("frame_stack"),
    }
