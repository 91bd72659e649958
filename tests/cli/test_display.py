"""What a run shows: first and last lines, and its progress on and off a terminal."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rollick
from rollick.workflows import console
from rollick.workflows.progress import Curve
from support.command import call_command, environment, rollick_command
from support.config_helpers import TINY, TINY_WORDS
from support.config_terminal import on_terminal, start_on_terminal, visible_lines

ENV = "CartPole-v1"
TRAIN = ["train", ENV, *TINY_WORDS, "stop.iterations=20", "--out", "run"]


def _lines(capsys):
    printed = capsys.readouterr()
    assert printed.out == ""
    return [line for line in printed.err.splitlines() if not line.startswith("Compiling")]


@pytest.mark.learning
def test_the_first_lines_give_spaces_network_and_backend(capsys, backend):
    rollick.train(ENV, TINY | {"net.backend": backend, "net.activation": "relu"}, out="run")
    first = dict(line.split(maxsplit=1) for line in _lines(capsys)[:8])
    assert list(first) == ["env", "spaces", "algo", "network", "backend", "workers", "stop", "run"]
    assert re.search(r"Box\(4.*Discrete\(2\)", first["spaces"])
    assert first["network"].startswith("MLP 8 relu")
    assert first["backend"].startswith("torch") == (backend == "torch")
    assert (first["stop"], first["run"]) == ("at 2 iterations", "run")


@pytest.mark.learning
def test_off_a_terminal_progress_is_plain_lines_and_the_last_say_what_to_type(capsys):
    run = rollick.train(ENV, TINY | {"stop.iterations": 20}, out="run")
    lines = _lines(capsys)
    assert all(line.isprintable() and line.isascii() for line in lines)
    assert re.match(r"step \d+  reward \S+  [\d,]+ steps/s", lines[8])
    assert lines[-5].startswith(f"Reached stop.iterations after {run.metrics['steps']:,} steps")
    assert lines[-3:-1] == ["The run is in run", "  evaluate it:  rollick eval run"]
    words = lines[-1].partition("rollick ")[2].split()
    assert "Reached stop.steps" in call_command(*words, "algo.rollout=4096", "algo.minibatch=4096").stderr


def test_a_resume_says_how_it_continues_and_that_nothing_is_left(capsys):
    rollick.resume(rollick.train(ENV, TINY, quiet=True))
    lines = _lines(capsys)
    assert lines[8].startswith("resume   exact, from step")
    assert lines[10].startswith("Already reached stop.iterations")


@pytest.mark.parametrize("columns", [50, 40])
@pytest.mark.process
def test_on_a_terminal_one_panel_is_redrawn_and_fits(columns):
    written = on_terminal(*TRAIN, columns=columns)
    panel = [line for line in visible_lines(written) if re.match("(steps|reward|time) ", line)]
    assert [line.split()[0] for line in panel] == ["steps", "reward", "time"]
    assert all(len(line) <= columns and "…" not in line for line in panel)
    assert re.search(r"[\d,]+ steps/s$", panel[0])
    assert bool(re.search("[▁-█]{6}", panel[1])) == (columns >= 50)
    assert written.count("so far") >= 3
    assert written.rfind("\x1b[?25h") > written.rfind("\x1b[?25l") >= 0  # the cursor is shown again


@pytest.mark.parametrize("variables", [{"TERM": "dumb"}, {"PYTHONIOENCODING": "ascii"}], ids=str)
@pytest.mark.process
def test_a_simple_terminal_gets_plain_lines(variables):
    written = on_terminal(*TRAIN, **variables)
    assert "\x1b" not in written
    assert "\nstep " in written


@pytest.mark.process
def test_what_an_env_prints_on_a_terminal_stays_text_above_the_panel():
    words = ["env=support.config_envs:Eventful", "env.kwargs.event=markup", "env.count=1"]
    lines = visible_lines(on_terminal(*TRAIN, *words))
    panel = next(index for index, line in enumerate(lines) if line.startswith("steps "))
    assert lines.index("[/closed] [red]half a line") < lines.index("never ended") < panel


@pytest.mark.process
def test_a_terminal_that_goes_away_does_not_cost_the_run():
    process, screen = start_on_terminal(*TRAIN, "stop.iterations=null", "stop.seconds=1")
    written = b""
    while b"so far" not in written:
        written += os.read(screen, 65536)
    os.close(screen)
    process.wait(timeout=600)
    assert rollick.resume("run", quiet=True).metrics["seconds"] >= 1
    assert process.returncode == 0


def test_the_curve_keeps_the_shape_of_a_long_series():
    curve = Curve()
    for value in [None, *range(5000), *range(5000, -1, -1)]:
        curve.add(value)
    assert re.fullmatch("▁[▂-▇]{3}█[▂-▇]{3}▁", curve.drawn(9))


@pytest.mark.process
def test_the_first_compilation_is_announced_once():
    # A whole run would take many seconds to compile, so two small kernels stand in for it.
    script = (
        "from rollick.workflows.console import notices\n"
        "from rollick.kernels.random import fill_normal, make_streams\n"
        "import numpy\n"
        "with notices(quiet=False):\n"
        "    for kind in 'float64', 'float32':\n"
        "        fill_normal(numpy.arange(3, dtype=kind), make_streams([0], 'test'), 0)\n"
    )
    variables = environment(ROLLICK_CACHE_DIR="empty-cache")
    runs = [subprocess.run([sys.executable, "-c", script], capture_output=True, env=variables) for _ in range(2)]
    assert [(done.returncode, done.stderr.count(b"Compiling kernels")) for done in runs] == [(0, 1), (0, 0)]


ODD_NAMES = ["[red]a[/b]", "a b;$(touch x)`y`'\"*", "-a", "~", "a\x1b[2J\x07\nb", "a\u202eb", "é\\n"]


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
@pytest.mark.process
def test_a_suggested_command_can_be_pasted_whatever_the_folder_is_called(name, capsys):
    run = rollick.train(ENV, TINY, out=Path.cwd() / name)
    lines = _lines(capsys)
    assert all(line.isprintable() for line in lines)
    word = lines[-2].removeprefix("  evaluate it:  rollick eval ")
    pasted = subprocess.run(["bash", "-c", f"printf '%s' {word}"], capture_output=True, check=True).stdout
    assert Path(os.fsdecode(pasted)).resolve() == run.path
    assert not pasted.startswith((b"-", b"~"))


@pytest.mark.parametrize("name", ["../../up", "/abs", "a\x1b[2J\n$(x)", "x" * 500], ids=lambda name: ascii(name[:9]))
def test_a_name_only_labels_the_folder(name):
    run = rollick.train(ENV, TINY | {"name": name}, quiet=True)
    assert (run.path.parent, run.config.name) == (Path.cwd() / "runs", name)
    assert re.fullmatch(r"\w[\w.-]+", run.path.name)


@pytest.mark.process
def test_control_characters_in_messages_and_results_are_spelt_out():
    rollick.train(ENV, TINY, out="é\x1b[2J", quiet=True)
    assert rollick_command("eval", "é\x1b[2J", PYTHONIOENCODING="ascii").stdout.startswith(r"\xe9\x1b[2J (checkpoint")
    assert r"unknown key [b]\x1b[2J" in call_command("train", ENV, "[b]\x1b[2J=1", status=2).stderr


@pytest.mark.parametrize(("seconds", "text"), [(1.26, "1.3 s"), (61, "1 min 1 s"), (7380, "2 h 3 min")])
def test_durations_are_given_in_the_two_largest_units(seconds, text):
    assert console.duration(seconds) == text
