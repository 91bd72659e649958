"""Tiny runs, and ways to compare and alter them."""

import hashlib
import json
from pathlib import Path

import rollick

SEGMENT_ROWS = 4 * 16
TINY = {
    "preset": "none",
    "env.count": 4,
    "algo.rollout": 16,
    "algo.epochs": 2,
    "algo.minibatch": 32,
    "algo.lr": 3e-3,
    "algo.normalize_observations": True,
    "algo.normalize_values": True,
    "net.hidden": [8],
    "net.activation": "tanh",
    "net.shared": False,
    "checkpoint.every_seconds": None,
    "threads": 1,
}
EVERY_CHECKPOINT = {"checkpoint.every_iterations": 1, "checkpoint.keep": "all"}


def train(iterations, settings=None, env="CartPole-v1", **options):
    return rollick.train(env, {**TINY, "stop.iterations": iterations, **(settings or {})}, quiet=True, **options)


def resume(run, iterations, settings=None, **options):
    return rollick.resume(run, {"stop.iterations": iterations, **(settings or {})}, quiet=True, **options)


def as_arguments(settings):
    return [f"{key}={json.dumps(value)}" for key, value in settings.items() if key != "preset"] + ["preset=none"]


def bits(policy):
    """Every weight and statistic of a policy, or of a run's, in a form that compares bit for bit."""
    policy = policy if isinstance(policy, rollick.extend.Policy) else rollick.load(policy)
    return {name: array.tobytes() for name, array in policy.weights().items()}


def timeless(metrics):
    return {name: value for name, value in metrics.items() if name != "seconds" and not name.startswith("time/")}


def logged(run):
    """The lines of metrics.jsonl without their times. Unlike Rollick's reader, it accepts no broken line."""
    return [timeless(json.loads(line)) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def assert_same_results(run, reference):
    assert logged(run) == logged(reference)
    assert bits(run) == bits(reference)


def record(run):
    return json.loads((Path(run) / "run.json").read_text())


def manifest(checkpoint):
    return json.loads((checkpoint / "manifest.json").read_text())


def saved_iterations(run):
    return sorted(manifest(path)["iteration"] for path in (Path(run) / "checkpoints").iterdir())


def sign(checkpoint, content):
    """Writes a manifest with a correct checksum, by the rule that docs/reference/runs.md gives."""
    rest = {key: value for key, value in content.items() if key != "sha256"}
    digest = hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    (checkpoint / "manifest.json").write_text(json.dumps({**rest, "sha256": digest}))


def snapshot(folder):
    """Every file's content, apart from the lock."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
