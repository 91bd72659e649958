"""Does what a page's samples say, in this process and on a small budget."""

import gc
import itertools
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest import mock

import rollick
from rollick.cli.main import app, main
from rollick.cli.train import source_and_overrides
from rollick.collect.evaluation import Quota
from rollick.config import reading, resolve
from rollick.config.given import read_given
from rollick.config.sources import ConfigSource
from rollick.envs.rendering import for_rendering
from rollick.placement.config import WorkersConfig
from rollick.runs.storage.uris import is_uri
from rollick.tasks.mapf.drawing import animate
from rollick.workflows.check.api import check
from rollick.workflows.convert.api import convert_if_foreign
from rollick.workflows.tune.plan import Plan
from support.doc_pages import ROOT

MOST = 2
"""Iterations in a call, episodes in an evaluation, and points in a sweep."""
MOST_ENVS = 2
MOST_FRAMES = 3
LONGEST_ROLLOUT = 32
UNLISTED = "Fix it, or list it with a reason in NOT_RUN."
# With no PATH, bash finds no program, and hands each command's words to this function.
_RECORDER = r"""command_not_found_handle() { printf '%s\0' "$@" $'\n' >&2; }; set -e"""


def words_of(line):
    """Each command that the line would start, after bash has done its loops, quotes and braces."""
    bash = [shutil.which("bash"), "--norc", "-c", f"{_RECORDER}\n{line}"]
    done = subprocess.run(bash, env={"PATH": "/nowhere"}, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    return [command.split("\0") for command in done.stderr.split("\0\n\0")[:-1]]


def run_line(line):
    redirection = re.search(r" > (\S+)", line)
    with ExitStack() as stack:
        if redirection:
            line = line.replace(redirection[0], "")
            stack.enter_context(redirect_stdout(stack.enter_context(Path(redirection[1]).open("w", encoding="utf-8"))))
        commands = words_of(line)
        assert commands, f"It starts no command. {UNLISTED}"
        for words in commands:
            _run(words)


def _run(words):
    if words[:2] == ["pip", "install"]:
        return _check_extras(words[2:])
    assert not any(is_uri(word.rpartition("=")[2]) for word in words), f"It names an address. {UNLISTED}"
    try:
        if words[0] == "python":
            with mock.patch.object(sys, "argv", words[1:]):
                runpy.run_path(words[1], run_name="__main__")
        else:
            assert words[0] == "rollick" and words[1] not in ("launch", "serve-learner", "play"), UNLISTED
            with mock.patch.object(sys, "argv", words), mock.patch.multiple(gc, freeze=int, set_threshold=int):
                main()
    except SystemExit as end:
        assert not end.code, f"It exits with {end.code}: see stderr."


def _check_extras(requirements):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for named in re.findall(r"(?<!\w)\.\[(.*?)\]", " ".join(requirements)):
        assert set(named.split(",")) <= set(extras)


def parse_line(line):
    """For a line that is not run: its scripts exist, and Rollick takes its flags and its config."""
    for words in words_of(line) if re.search(r"\b(rollick|python) ", line) else ():
        if words[0] == "python" and words[1].endswith(".py"):
            assert Path(words[1]).is_file()
        _parse(words)


def _parse(words):
    if "rollick" not in words:
        return
    name, *rest = words[words.index("rollick") + 1 :]
    _, arguments, _ = app.parse_args([name, *rest], exit_on_error=False, print_error=False)
    if name == "launch":
        _parse(list(arguments.args))
    elif name in ("train", "check", "tune"):
        check_config(*source_and_overrides(arguments.args[0], arguments.args[1:]), is_sweep=name == "tune")
    elif name in ("resume", "eval"):  # the run does not exist, so its keys go over another's
        settings = reading.from_arguments(filter(reading.is_setting, arguments.args))
        check_config("CartPole-v1", settings, is_sweep=name == "eval")


def check_config(source, overrides, *, is_sweep):
    source, overrides = convert_if_foreign(source, overrides, lenient=False, quiet=True, one_run=not is_sweep)
    if is_sweep:
        base, later, *_ = read_given(source, overrides, False)
        Plan(base.under(later), None, None).check()
    else:
        assert not resolve.plan_new_run(source, overrides, False).idle_keys


def check_yaml(file):
    """A block that shows only some sections gets an env."""
    values = reading.from_file(Path(file)).values
    check_config(file, None if "env" in values else {"env": "CartPole-v1"}, is_sweep="tune" in values)


def small_budgets():
    """A context in which every config is still checked as it was written, and then does little, in this process."""
    complete = resolve.complete_config
    plan = Plan.__init__
    step = rollick.Trainer.step
    stopped_by = rollick.Trainer.stopped_by.fget

    def small_config(*arguments):
        config = complete(*arguments)
        elsewhere = config.workers.backend == "ray" or config.learner.url or config.storage or config.track
        assert not elsewhere, f"It needs Ray or a server. {UNLISTED}"
        evaluation = config.eval.model_copy(update={"episodes": 1}) if config.eval.every_steps else config.eval
        env = config.env and config.env.model_copy(update={"count": min(config.env.count, MOST_ENVS)})
        limits = {"rollout": LONGEST_ROLLOUT, "epochs": 1, "steps_per_iteration": MOST}
        reduced = {key: min(value, limits[key]) for key, value in config.algo if key in limits}
        algo = config.algo.model_copy(update=reduced)
        smaller = {"env": env, "algo": algo, "eval": evaluation, "workers": WorkersConfig()}
        return config.model_copy(update=smaller | {"selfplay": config.selfplay and short_gates(config.selfplay)})

    def short_gates(selfplay):
        games = selfplay.gate.games.model_copy(update={"max": selfplay.gate.games.min})
        return selfplay.model_copy(update={"gate": selfplay.gate.model_copy(update={"games": games})})

    def small_sweep(self, settings, *rest, **options):
        plan(self, settings, *rest, **options)
        limits = {"parallel": 0, "trials": MOST, "seeds": 1, "fresh_seeds": 1, "fresh_episodes": MOST}
        plan(self, settings.under(ConfigSource({"tune": limits})), *rest, **options)

    def short_video(*arguments, **options):
        return for_rendering(*arguments, **options).model_copy(update={"max_episode_steps": MOST_FRAMES})

    def counted_step(self, **options):
        self.calls = getattr(self, "calls", 0) + 1
        return step(self, **options)

    def stopped_soon(self):
        return stopped_by(self) or ("iterations" if getattr(self, "calls", 0) >= MOST else None)

    patches = {
        "rollick.config.resolve.complete_config": small_config,
        "rollick.workflows.tune.plan.Plan.__init__": small_sweep,
        "rollick.training.trainer.Trainer.step": counted_step,
        "rollick.training.trainer.Trainer.stopped_by": property(stopped_soon),
        "rollick.workflows.evaluate.api.Quota": lambda numbers, steps: Quota(numbers[:MOST], steps),
        "rollick.workflows.check.api.check": lambda *config, **options: check(*config, **options | {"seconds": 0.3}),
        "rollick.workflows.evaluate.api.for_rendering": short_video,
        "rollick.tasks.mapf.drawing.animate": lambda *solution: itertools.islice(animate(*solution), MOST_FRAMES),
        "rollick.tasks.mapf.benchmark.spread": lambda solve, jobs, _: (solve(job) for job in jobs[:MOST]),
    }
    stack = ExitStack()
    for target, replacement in patches.items():
        stack.enter_context(mock.patch(target, replacement))
    return stack
