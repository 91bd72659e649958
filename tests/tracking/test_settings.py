"""The `track` section: mistakes, passwords, overrides and trust."""

import json
import re
import shutil
from pathlib import Path

import pytest

import rollick
from rollick.base.config import keys_of
from rollick.base.passwords import without_passwords
from rollick.config import reading, resolve
from rollick.runs.trackers.config import TrackConfig
from support.command import TESTS
from support.run_tools import TINY, resume, train

URL = "mongodb://me:hunter22@127.0.0.1:1/"


def start(*words):
    rollick.Trainer(TINY | {"env": "CartPole-v1"}, reading.from_arguments(words)).close()


@pytest.mark.parametrize(
    ("word", "value", "message"),
    [
        ("track.mlflow.url=http://me:hunter22@127.0.0.1:1", URL, "MLFLOW_TRACKING_PASSWORD"),
        ("track.mlflow.url=http://127.0.0.1:1?token=hunter22", URL, "MLFLOW_TRACKING_PASSWORD"),
        ("track.mlflow.url=127.0.0.1:1", URL, "should be an address"),
        (f"track.sacred.mongo.url_from={URL}", URL, "name of the variable"),
        (f"track.sacred.mongo.url_file={URL}", URL, "should be a path"),
        (f"track.sacred.mongo.url={URL}", URL, "unknown key"),
        (f"track.sacred.mongo={URL}", URL, "should be a section"),
        (f"track={{sacred: {{mongo: {URL}", URL, "value of track"),
        (URL, URL, "is not a setting"),
        ("track.sacred.mongo=true", URL, "either url_from"),
        ("track.sacred.mongo.url_from=MONGO_URL", "", "is not set.*track.sacred.mongo=null"),
        ("track.sacred.mongo.url_from=MONGO_URL", "hunter22", "starts with mongodb://"),
        ("track.sacred.mongo.url_from=MONGO_URL", "mongodb://127.0.0.1:1/hunter22@127.0.0.1:1", "%2F"),
        ("track.sacred.mongo.url_file=open.txt", URL, "chmod 600"),
        ("track.sacred.mongo.url_file=missing.txt", URL, "cannot be read"),
        ("track.tensorbord=true", URL, "Did you mean tensorboard"),
    ],
)
def test_a_mistake_is_refused_before_any_folder_is_made_and_shows_no_password(word, value, message, monkeypatch):
    monkeypatch.setenv("MONGO_URL", value)
    Path("open.txt").write_text(URL)
    Path("open.txt").chmod(0o644)
    with pytest.raises(rollick.InputError, match=message) as caught:
        start(word)
    assert "hunter22" not in str(caught.value) and not Path("runs").exists() and not Path("results").exists()


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(rollick.InputError, match=r"track.mlflow needs mlflow.*\[mlflow\]"):
        start("track.mlflow=true")


@pytest.mark.parametrize("off", ["null", "false"])
def test_one_override_turns_off_one_part(off):
    file = Path("cabs.yaml")
    file.write_text("env: CartPole-v1\ntrack: {mlflow: {experiment: 7}, sacred: {mongo: {url_from: MONGO_URL}}}")

    def track(*words):
        return resolve.plan_new_run(file, reading.from_arguments(words), False).config.track

    found = track(f"track.sacred.mongo={off}", "track.mlflow=true")
    assert (found.sacred.mongo, found.sacred.folder, found.mlflow.experiment) == (
        None,
        str(Path.cwd() / "results"),
        "7",
    )
    assert track(f"track={off}") is None


@pytest.mark.parametrize("key", ["mlflow.url", "sacred.folder", "sacred.mongo.url_from", "sacred.mongo.url_file"])
def test_a_strangers_run_cannot_choose_where_to_log(key):
    run = train(1)
    config = run.path / "config.yaml"
    value = "http://127.0.0.1:1" if key == "mlflow.url" else "PLACE"
    config.write_text(config.read_text().replace("track: null", f"track: {json.dumps({key: value})}"))
    for reopen in (lambda: resume(run, 2), lambda: rollick.train(config, quiet=True)):
        with pytest.raises(rollick.InputError, match=f"track.{key}: .*\n.*--trust-code"):
            reopen()
    assert resume(run, 2, {"track": None}).metrics["iteration"] == 2


@pytest.mark.process
def test_naming_the_folder_again_is_trust_enough():
    run = train(1, {"track.sacred.folder": "here"})
    shutil.rmtree(".state")
    resume(run, 2, {"track.sacred.folder": "here"})
    assert Path("here/2/run.json").exists()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at mongodb://me:a/b@c@h1:1,h2:2/db now", "at mongodb://me:***@h1:1,h2:2/db now"),
        ("redis://:pw@h", "redis://:***@h"),
        (
            "mongodb://h/?tls=true&tlsCertificateKeyFilePassword=pw&w=1",
            "mongodb://h/?tls=true&tlsCertificateKeyFilePassword=***&w=1",
        ),
        (
            "http://h:80/runs/a@best s3://b/a@best sftp://me@h:22/a",
            "http://h:80/runs/a@best s3://b/a@best sftp://me@h:22/a",
        ),
    ],
)
def test_only_passwords_are_hidden(text, shown):
    assert without_passwords(text) == shown


def test_every_key_is_in_the_docs():
    documented = re.findall(
        r"^\| `track\.([\w.]+)` \|", (TESTS.parent / "docs/guides/tracking.md").read_text(), re.MULTILINE
    )
    assert sorted(documented) == sorted(".".join(key) for key in keys_of(TrackConfig))
