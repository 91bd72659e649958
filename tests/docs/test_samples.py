"""Follows each page from top to bottom, in a folder that holds files/ and looks like a clone.

A shell command or a Python block is run, unless NOT_RUN lists it. A block that begins with `# name.py` or
`# name.yaml` is written to that file. `pip install` installs nothing, but its extras must exist.
"""

import os
import re
import shutil
import tomllib
from pathlib import Path
from unittest import mock

import pytest

import rollick
from rollick.algos.registry import ALGORITHMS
from rollick.tasks.mapf.generate import generate
from support.doc_pages import PAGES, ROOT, samples_of
from support.doc_reader import UNLISTED, check_yaml, parse_line, run_line, small_budgets

ATARI = "an iteration on images takes many seconds"
MAKE = "builds a virtual environment"
PERSON = "needs a person"
RAY = "needs Ray"
SERVER = "is a server, or needs one"
STORAGE = "needs a bucket"
SUMO = "takes minutes of SUMO"
NOT_RUN = {
    "CONTRIBUTING": {"make ": MAKE},
    "README": {"make ": MAKE},
    "asynchronous": {"workers.backend=ray": RAY},
    "atari": {"ALE/Pong-v5": ATARI, "runs/coinrun": "needs Qt"},
    "cabs": {"from,to,day": "shows two rows of 3,360", "runs/cabs-": RAY},
    "cluster": {"rollick train": RAY, "grep ": "reads what strace wrote"},
    "commands": {"rollick train ENV|FILE": "a synopsis, which test_reference.py checks", "rollick play runs": PERSON},
    "convert": {"atari-ppo.yaml": ATARI, "converted_files.py": "needs other projects' files"},
    "from_rllib": {"atari-ppo.yaml": ATARI},
    "gpu": {"mjlab": "needs mjlab"},
    "learners": {"rollick train": "each learner takes seconds to start", "torchrun": "tests/training runs it"},
    "remote_learner": {"serve-learner": SERVER, "learner.url": SERVER, "sb3_learner.py": SERVER, "export ": SERVER},
    "selfplay": {"rollick play": PERSON},
    "storage": {"s3://": STORAGE},
    "sweeps": {"ray_tune_trainable.py": RAY},
    "testing": {"pytest ": "runs these tests", "python ": "takes minutes"},
    "tracking": {
        "rollick train": "the trackers take seconds to import, and need servers",
        "tensorboard --logdir": SERVER,
        "export MONGO_URL": SERVER,
    },
    "traffic": {"runs/ring": SUMO, "runs/merge-0": SUMO},
}
"""By page: text that a sample holds, and why it cannot run here. Its commands are still parsed and resolved."""
SAMPLES = {name: list(samples_of(page)) for name, page in PAGES.items()}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("files"), tmp_path, dirs_exist_ok=True)
    for folder in ("examples", "benchmarks", "fuzz"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    [scenario] = generate(tmp_path / "generated", 32, 0.1, 1, 0)
    for suffix in (".map", ".scen"):
        scenario.with_suffix(suffix).rename(f"maze{suffix}")
    monkeypatch.setattr(ALGORITHMS, "_entries", dict(ALGORITHMS._entries))
    with mock.patch.dict(os.environ):
        yield


def follow(sample, names):
    if sample.file_name:
        Path(sample.file_name).write_text(sample.text, encoding="utf-8")
    match sample.language:
        case "sh":
            with small_budgets():
                run_line(sample.text)
        case "python":
            with small_budgets():
                exec(compile("\n" * (sample.line - 1) + sample.text, sample.page, "exec"), names)
        case "yaml":
            Path("block.yaml").write_text(sample.text, encoding="utf-8")
            check_yaml("block.yaml")
        case "toml":
            tomllib.loads(sample.text)
        case "text":
            assert not re.search(r"(?m)^(rollick|python|pip|make) ", sample.text), "Mark a block of commands as sh."
        case other:
            pytest.fail(f"Nothing checks a block of {other}. {UNLISTED}")


@pytest.mark.service
@pytest.mark.filterwarnings("ignore:No policy of this run has been promoted")  # other warnings fail the page
@pytest.mark.filterwarnings("ignore:Cyclopts application invoked without tokens")
@pytest.mark.filterwarnings("ignore:stop.iterations ended the run within algo.warmup")  # the samples are cut short
@pytest.mark.parametrize("page", [name for name, samples in SAMPLES.items() if samples])
def test_a_reader_can_follow_the_page(page, clone):
    names = {"__name__": "__main__"}
    for sample in SAMPLES[page]:
        try:
            if not any(text in sample.text for text in NOT_RUN.get(page, ())):
                follow(sample, names)
            elif sample.language == "sh":
                parse_line(sample.text)
        except BaseException as error:
            error.add_note(f"In {sample}:\n{sample.text}")
            raise


def test_every_entry_of_not_run_matches_a_sample():
    for page, texts in NOT_RUN.items():
        for text in texts:
            assert any(text in sample.text for sample in SAMPLES[page]), f"No sample of {page} has {text!r}."


@pytest.mark.learning
def test_the_tutorials_env_is_learned_with_the_default_settings():
    [shop] = [sample for sample in SAMPLES["tutorial"] if sample.file_name == "shop.py"]
    Path("shop.py").write_text(shop.text, encoding="utf-8")
    run = rollick.train("shop.py:Shop", {"stop.steps": 50_000}, quiet=True)
    assert rollick.evaluate(run, episodes=100, quiet=True).reward_mean > 330  # the page reports 379
