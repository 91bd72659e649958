"""rollick export"""

from typing import Any

from rollick.base.errors import count_of
from rollick.cli.output import Json, TrustCode, show, with_json
from rollick.workflows.console import notices, short_path


@with_json
def export(
    run: str, file: str, /, *settings: str, policy: str | None = None, json: Json = False, trust_code: TrustCode = False
) -> Any:
    """Write a run's policy as one ONNX file, as in: rollick export RUN@best policy.onnx

    Args:
        run: A run folder or URI, RUN@best, RUN@champion, RUN@STEP or a checkpoint folder.
        file: A new .onnx file. It is written only if ONNX Runtime reproduces the policy's actions.
        settings: Where a custom network's code is now, as in net.encoder=moved/file.py:Class.
        policy: Which of a multi-agent run's policies to export.
    """
    from rollick import export
    from rollick.config import reading

    with notices(quiet=False):
        result = export(run, file, reading.from_arguments(settings), policy=policy, trust_code=trust_code)
    if not json:
        show(_describe(result))
    return result.summary()


def _describe(result: Any) -> str:
    lines = [f"Wrote {short_path(result.path)} ({count_of(result.size_bytes, 'byte')})"]
    width = max(len(port["name"]) for port in result.inputs + result.outputs)
    for side, ports in (("input", result.inputs), ("output", result.outputs)):
        for port in ports:
            lines.append(f"  {side:<7} {port['name']:<{width}}  {port['dtype']} [{', '.join(map(str, port['shape']))}]")
    verdict = f"ONNX Runtime agreed with the policy on {count_of(result.checked_observations, 'observation')}"
    if result.largest_action_error:
        verdict += f", to within {result.largest_action_error:.2g}"
    if result.near_ties:
        verdict += f", apart from {count_of(result.near_ties, 'near-tie')}"
    return "\n".join([*lines, f"{verdict}."])
