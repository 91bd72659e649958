"""Bad URIs, secrets, places that are taken, and addresses that only a stored run names."""

import shutil
from pathlib import Path

import pytest

import rollick
from rollick import InputError
from rollick.runs.storage.uris import without_secrets
from rollick.runs.sync.mirror import WAIT_VARIABLE
from support.command import call_command
from support.run_tools import bits, resume, snapshot, train
from support.storage_tools import move_to_new_machine


@pytest.mark.parametrize(
    ("storage", "message"),
    [
        ("s3://", "names no bucket"),
        ("s3:/bucket/runs", "neither a URI nor a folder"),
        ("", "neither a URI nor a folder"),
        ("memry://runs", "Did you mean memory"),
        ("memory://runs/../other", "cannot name a run's place"),
        ("memory://runs/*", "cannot name a run's place"),
        ("simplecache::memory://runs", "cannot be a chain"),
        ("a-file", "a-file: Not a directory"),
        (".", "where the run's own folder is"),
        ("run/copy", "where the run's own folder is"),
    ],
)
def test_a_bad_storage_is_refused_and_leaves_no_run(storage, message):
    Path("a-file").touch()
    with pytest.raises(InputError, match=message):
        train(1, {"storage": storage}, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize("uri", ["memory://me:hunter2@runs", "memory://me:a/hunter2@runs", "memory://runs?sig=hunter2"])
def test_a_uri_with_a_secret_is_refused_without_being_shown(uri):
    attempts = [lambda key=key: train(1, {key: uri}) for key in ("storage", "init_from", "policies.other.frozen")]
    for attempt in (*attempts, lambda: resume(uri, 1), lambda: rollick.load(uri), lambda: rollick.evaluate(uri)):
        with pytest.raises(InputError, match="holds a password") as raised:
            attempt()
        assert "hunter2" not in str(raised.value)
    assert snapshot(".") == {}


def test_the_command_exits_with_2_and_shows_no_secret():
    done = call_command("train", "CartPole-v1", "storage=memory://me:hunter2@runs", "--json", status=2)
    assert done.stderr.startswith("error: storage: ")
    assert "hunter2" not in done.stdout + done.stderr


def test_a_librarys_message_loses_its_passwords_and_signatures():
    message = 'No answer from "http://me:hunter2@127.0.0.1/runs?signature=hunter2" today'
    assert without_secrets(message) == 'No answer from "http://127.0.0.1/runs" today'


def test_a_bad_waiting_time_is_refused(monkeypatch):
    monkeypatch.setenv(WAIT_VARIABLE, "soon")
    with pytest.raises(InputError, match=f"{WAIT_VARIABLE} is 'soon'"):
        train(1, {"storage": "store"})


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_a_uri_that_is_no_run_says_what_is_there(storage):
    train(1, {"storage": storage}, out="run")
    with pytest.raises(InputError, match=f"such as {storage}/run"):
        rollick.load(storage)
    with pytest.raises(InputError, match=f"no run at {storage}/other"):
        resume(f"{storage}/other", 2)
    with pytest.raises(InputError, match="after @ write best"):
        rollick.load(f"{storage}/run@bets")
    assert not Path("runs").exists()


def test_another_run_is_never_overwritten(store):
    train(1, {"storage": str(store)}, out="run")
    before, stranger = snapshot(store), train(2, {"seed": 1}, out="other/run")
    with pytest.raises(InputError, match="already exists, and is never overwritten"):
        train(1, {"storage": str(store)}, out="third/run")
    with pytest.raises(InputError, match="already exists, and is never overwritten"):
        resume(stranger, 3, {"storage": str(store)})
    assert (snapshot(store), Path("third/run").exists()) == (before, False)


@pytest.mark.learning
@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_runs_that_start_in_the_same_second_on_two_machines_get_two_places(storage, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "now")
    first = train(1, {"storage": storage})
    move_to_new_machine(monkeypatch, keep_old=True)
    second = train(1, {"storage": storage, "seed": 1})
    assert [path.name for path in Path("runs").iterdir()] == [f"{first.path.name}-2"]
    assert (bits(first.uri), bits(second.uri)) == (bits(first), bits(second))


@pytest.mark.learning
def test_a_strangers_storage_is_not_contacted_unless_it_is_named_or_trusted(store, monkeypatch):
    run = train(1, {"storage": str(store)}, out="run")
    move_to_new_machine(monkeypatch, keep_old=True)
    shutil.rmtree(store)
    for attempt in (lambda: resume(run, 2), lambda: rollick.train(run.path / "config.yaml")):
        with pytest.raises(InputError, match=r"an address to contact(.|\n)*storage: "):
            attempt()
    rollick.evaluate(run, episodes=1)
    assert not store.exists()
    assert resume(run, 2, trust_code=True).uploaded
    with pytest.raises(InputError, match="an address to contact"):  # trust holds for one call
        resume(run, 3)
    assert resume(run, 3, {"storage": None}).uri is None


@pytest.mark.learning
def test_a_moved_run_is_mirrored_where_it_was_fetched_from(store, monkeypatch):
    train(1, {"storage": str(store)}, out="run")
    moved = store.rename(store.with_name("moved"))
    move_to_new_machine(monkeypatch)
    run = resume(f"file://{moved}/run", 2)
    assert (bits(moved / "run"), store.exists()) == (bits(run), False)
    assert resume(run, 3).uploaded


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_a_uri_does_not_vouch_for_the_code_that_its_run_names(storage, monkeypatch):
    uri = train(1, {"storage": storage}, "support.run_envs:Walk", out="run").uri
    move_to_new_machine(monkeypatch)
    for attempt in (lambda: resume(uri, 2), lambda: rollick.evaluate(uri)):
        with pytest.raises(InputError, match="names code to import"):
            attempt()
    assert resume(uri, 2, trust_code=True).uploaded


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
@pytest.mark.learning
def test_resuming_a_strangers_run_does_not_vouch_for_the_uri_that_it_started_from(storage, monkeypatch):
    source = train(1, {"storage": storage}, out="source").uri
    uri = train(1, {"storage": storage, "init_from": source}, out="run").uri
    move_to_new_machine(monkeypatch)
    run = resume(uri, 2)
    with pytest.raises(InputError, match=r"an address to contact(.|\n)*init_from: "):
        rollick.train(run.path / "config.yaml", quiet=True)
