"""Secrets stay in the run's local config.yaml, or in an environment variable."""

import json
import shutil
import stat
from pathlib import Path

import pytest

import rollick
from support import config_secrets
from support.command import call_command, call_json, rollick_command
from support.config_helpers import TINY, TINY_WORDS, files_under
from support.run_tools import manifest, record

CODE = config_secrets.__name__
SECRET = "hunter22"
DB = f"postgres://me:{SECRET}@db.invalid/x"
KWARGS = {"api_key": SECRET, "db": DB}
GIVEN_AGAIN = {"env.kwargs": KWARGS}
RUN = TINY | {"env": f"{CODE}:make", "threads": 1}
WORDS = [f"{CODE}:make", *TINY_WORDS, "threads=1", f"env.kwargs.api_key={SECRET}", f"env.kwargs.db={DB}"]
SWEEP = {"stop.iterations": 1, "tune": {"parallel": 0, "fresh_seeds": 0, "fresh_episodes": 1}}
VARIABLE = {"from_env_var": "SIMULATOR_KEY"}


@pytest.fixture(autouse=True)
def given():
    config_secrets.GIVEN.clear()
    return config_secrets.GIVEN


def holders(folder="."):
    """The files that have the secret, which only their owner may be able to read."""
    paths = [path for path, data in files_under(folder).items() if SECRET.encode() in data]
    assert all(stat.S_IMODE((folder / path).stat().st_mode) == 0o600 for path in paths), paths
    return sorted(map(str, paths))


def train(settings):
    return rollick.train(RUN | settings, out="run", quiet=True)


def resume(run, settings=None, iterations=3, **options):
    return rollick.resume(run, {"stop.iterations": iterations, **(settings or {})}, quiet=True, **options)


def move_to_another_machine(monkeypatch):
    """Only the storage can be reached from there."""
    storage = Path("storage").absolute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    return storage


@pytest.mark.learning
def test_no_command_shows_or_shares_a_secret(given):
    more = [f"callbacks=[{{id: '{CODE}:Watch', kwargs: {{token: {SECRET}}}}}]", "storage=storage"]
    more += [f"net.preprocessor={{id: '{CODE}:preprocess', kwargs: {{password: {SECRET}}}}}"]
    for words in (
        ["train", *WORDS, *more, "--out", "run", "--verbose"],
        ["resume", "run", f"env.kwargs.db={DB}2", "stop.iterations=3", "--verbose", "--json"],
        ["eval", "run", f"env.kwargs.api_key={SECRET}b", "--episodes", 1, "--table", "table.csv"],
        ["eval", "run", f"env.kwargs.db={DB}", "--episodes", 1, "--json"],
        ["train", *WORDS, "--out", "other", "--json"],
        ["report", "run", "other", "--out", "report.html", "--json"],
    ):
        done = call_command(*words)
        assert SECRET not in done.stdout + done.stderr, words
    assert holders() == ["other/config.yaml", "run/config.yaml"]
    assert KWARGS in given and {"token": SECRET} in given and {"password": SECRET} in given
    assert "***" not in str(given)
    changed = record("run")["resumes"][0]["changed"]["env.kwargs.db"]
    assert changed == {"from": "postgres://me:***@db.invalid/x", "to": "postgres://me:***@db.invalid/x2"}


def test_a_config_without_secrets_can_be_read_as_the_other_files_can():
    train({})
    assert Path("run/config.yaml").stat().st_mode == Path("run/run.json").stat().st_mode


@pytest.mark.parametrize(
    "setting",
    [
        "storage=sftp:/me:SECRET@h.invalid/x",
        "learner.url=me:SECRET@h.invalid",
        "learner.url=http//me:SECRET@h.invalid",
        "init_from=s3:/me:SECRET@h.invalid/r",
        "init_from=me:SECRET@h.invalid/r",
        "track.sacred.mongo=me:SECRET@h.invalid",
        "data=sftp://me:SECRET@h.invalid/x.csv",
        "env.kwarg.password=SECRET",
        "env.kwargs.password=SECRET",
        "--password=SECRET",
    ],
)
def test_a_refusal_does_not_quote_a_secret(setting):
    done = call_command("train", "CartPole-v1", *TINY_WORDS, setting.replace("SECRET", SECRET), "--json", status=2)
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.process
def test_a_workers_error_and_a_traceback_do_not_quote_a_secret():
    words = ["train", *WORDS, "env.kwargs.fails=true", "--json"]
    from_variable = ["workers.count=1", "env.kwargs.api_key.from_env_var=SIMULATOR_KEY"]
    for done in (
        rollick_command(*words, status=1),
        call_command(*words, *from_variable, status=1, SIMULATOR_KEY=f"{SECRET}b"),
    ):
        assert "Traceback" in done.stderr and "the key *** was refused" in done.stderr
        assert SECRET not in done.stdout + done.stderr


@pytest.mark.process
def test_a_tracker_gets_no_secret():
    train(GIVEN_AGAIN | {"track.tensorboard": True})
    assert any(b"postgres://me:***@db.invalid/x" in data for data in files_under("run/tensorboard").values())
    assert holders() == ["run/config.yaml"]


@pytest.mark.filterwarnings("ignore:slow login")
def test_a_check_does_not_quote_a_secret():
    actual = call_json("check", *WORDS, "env.kwargs.fails=true", status=2)
    assert "the key *** was refused" in str(actual) and SECRET not in str(actual)


@pytest.mark.learning
def test_a_run_elsewhere_asks_for_its_secrets_and_takes_them_as_no_change(monkeypatch, given):
    first = train(GIVEN_AGAIN | {"storage": "storage", "eval": {"every_steps": 1000, "episodes": 1}})
    basis = manifest(first.checkpoint)["score_basis"]
    stored = f"file://{move_to_another_machine(monkeypatch)}/run"
    given.clear()
    for reopen in (resume, rollick.evaluate):
        with pytest.raises(rollick.InputError, match=r"env\.kwargs\.api_key and env\.kwargs\.db is missing"):
            reopen(stored)
    assert not given
    assert rollick.evaluate(stored, GIVEN_AGAIN, episodes=1, quiet=True).episodes == 1
    run = resume(stored, GIVEN_AGAIN)
    assert manifest(run.checkpoint)["score_basis"] == basis
    assert run.resume != "fresh"
    assert record(run.path)["resumes"][-1]["changed"].keys() == {"stop.iterations", "storage"}
    assert holders("..") == ["elsewhere/runs/run/config.yaml", "run/config.yaml"]
    # Fetching it again leaves the secrets that the local folder has.
    resume(f"{stored}@{run.metrics['steps']}", iterations=4)
    assert all(kwargs == KWARGS for kwargs in given)


@pytest.mark.parametrize("renewed", [DB.replace(SECRET, "renewed"), VARIABLE])
@pytest.mark.learning
def test_a_renewed_secret_is_the_same_task(renewed, monkeypatch, given):
    monkeypatch.setenv("SIMULATOR_KEY", DB.replace(SECRET, "renewed"))
    first = train(GIVEN_AGAIN)
    run = resume("run", {"env.kwargs.db": renewed, "env.kwargs.api_key": "another"})
    assert manifest(run.checkpoint)["env_revision"] == 0 and run.resume != "fresh"
    rollick.evaluate(first.checkpoint, episodes=1, quiet=True)
    assert given[-1] == {"api_key": "another", "db": DB.replace(SECRET, "renewed")}


def test_a_password_is_not_put_into_another_address():
    first = train(GIVEN_AGAIN)
    resume("run", {"env.kwargs.db": DB.replace("db.invalid", "other.invalid")})
    with pytest.raises(rollick.InputError, match=r"env\.kwargs\.db is missing"):
        rollick.evaluate(first.checkpoint)


def test_a_secret_that_someone_else_put_in_needs_trust():
    """What passes for a password may lead elsewhere."""
    train(GIVEN_AGAIN)
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace(f"{SECRET}@", "x@other.invalid/?@"))
    with pytest.raises(rollick.InputError, match="--trust-code"):
        resume("run")


def test_a_networks_secret_is_asked_for_where_its_run_is_not(given):
    run = train({"net.preprocessor": {"id": f"{CODE}:preprocess", "kwargs": {"token": SECRET}}})
    shutil.copytree(run.checkpoint, "shared")
    with pytest.raises(rollick.InputError, match=r"net\.preprocessor\.kwargs\.token is missing"):
        rollick.load("shared")
    for source, overrides in (("run", None), ("shared", {"net.preprocessor.kwargs.token": SECRET})):
        given.clear()
        rollick.load(source, overrides)
        assert given[-1] == {"token": SECRET}


@pytest.mark.learning
def test_a_variable_reaches_all_kwargs_and_is_stored_nowhere(monkeypatch, given):
    monkeypatch.setenv("SIMULATOR_KEY", SECRET)
    kwargs = {name: {name: [VARIABLE]} for name in ("make", "wrap", "Watch", "preprocess", "encoder")}
    code = {name: {"id": f"{CODE}:{name}", "kwargs": item} for name, item in kwargs.items()}
    settings = {"env": code["make"], "env.wrappers": [code["wrap"]], "callbacks": [code["Watch"]]}
    train(settings | {"net": {"preprocessor": code["preprocess"], "encoder": code["encoder"]}})
    resume("run")
    rollick.evaluate("run", episodes=1, quiet=True)
    assert {json.dumps(item) for item in given} == {json.dumps({name: [SECRET]}) for name in kwargs}
    assert holders() == []
    monkeypatch.delenv("SIMULATOR_KEY")
    with pytest.raises(rollick.InputError, match="environment variable 'SIMULATOR_KEY', which is not set"):
        resume("run", iterations=4)


@pytest.mark.parametrize("reopen", ["resume", "evaluate", "train"])
def test_a_strangers_run_reads_no_variable_without_trust(reopen, monkeypatch, given):
    monkeypatch.setenv("SIMULATOR_KEY", SECRET)
    train({"env.kwargs.sent_on": VARIABLE, "stop.iterations": 1})
    monkeypatch.setenv("ROLLICK_STATE_DIR", "another-user")
    given.clear()

    def call(overrides, **options):
        source = "run/config.yaml" if reopen == "train" else "run"
        getattr(rollick, reopen)(source, {"env": f"{CODE}:make", **overrides}, quiet=True, **options)

    with pytest.raises(rollick.InputError, match=r"env\.kwargs\.sent_on: '\{from_env_var: SIMULATOR_KEY\}'"):
        call({})
    assert not given
    call({}, trust_code=True)
    call({"env.kwargs.sent_on": VARIABLE})
    assert given[-1] == {"sent_on": SECRET}


@pytest.mark.learning
def test_a_sweep_keeps_its_secrets_and_asks_for_them_elsewhere(monkeypatch, given):
    options = {"env.kwargs.api_key": {"grid": [f"{SECRET}a", f"{SECRET}b"]}, "env.kwargs.db": DB}
    words = [f"{key}={json.dumps(value)}" for key, value in (SWEEP | options).items()]
    done = call_command("tune", *WORDS, *words, "storage=storage", "--out", "sweep", "--json")
    assert [point["values"] for point in json.loads(Path("sweep/sweep.json").read_text())["points"]] == [
        {"env.kwargs.api_key": "option 1"},
        {"env.kwargs.api_key": "option 2"},
    ]
    shown = call_command("report", "sweep", "--out", "report.html", "--json")
    assert SECRET not in done.stdout + done.stderr + shown.stdout + shown.stderr
    assert {Path(name).name for name in holders()} == {"sweep.yaml", "config.yaml"} and not holders("storage")
    assert {item["api_key"] for item in given} == {f"{SECRET}a", f"{SECRET}b"}
    stored = f"file://{move_to_another_machine(monkeypatch)}/sweep"
    with pytest.raises(rollick.InputError, match=r"env\.kwargs\.db.* is missing"):
        rollick.resume(stored, quiet=True)
    sweep = rollick.resume(stored, options | {"tune.fresh_seeds": 1, "tune.fresh_episodes": 2}, quiet=True)
    assert sweep.best.evaluation["episodes"] == 2 and sweep.best.fresh_score is not None
    assert "***" not in str(given) and not holders("../storage")


def test_a_sweeps_function_gets_its_secret(given):
    settings = SWEEP | {"api_key": SECRET, "size": {"grid": [1, 2]}, "storage": "storage"}
    assert rollick.tune(settings, function=config_secrets.score, out="sweep", quiet=True).best.score == len(SECRET)
    assert len(holders()) == 3 and not holders("storage")


@pytest.fixture
def format_1():
    """Made by a release that stored secrets in checkpoints, and the texts None and NaN without quotes."""
    shutil.copytree(Path(__file__).with_name("format_1") / "with_secrets", "old")
    return KWARGS | {"mode": "None", "fill": "NaN"}


@pytest.mark.learning
def test_a_run_of_format_1_keeps_its_meaning(format_1, given):
    rollick.evaluate("old", episodes=1, trust_code=True, quiet=True)
    rollick.train("old/config.yaml", trust_code=True, quiet=True)
    basis = manifest(Path("old/checkpoints/92"))["score_basis"]
    run = resume("old", trust_code=True)
    assert run.resume != "fresh" and manifest(run.checkpoint)["score_basis"] == basis
    assert all(item in (format_1, {"token": SECRET}) for item in given)


@pytest.mark.learning
def test_a_run_of_format_1_leaks_through_no_new_output(format_1, given):
    rollick.report("old", out="report.html")
    before = rollick.evaluate("old@92", episodes=2, trust_code=True, quiet=True)
    resume("old", {"storage": "storage", "checkpoint.keep": "all"}, trust_code=True)
    assert Path("storage/old/checkpoints/92/manifest.json").exists()
    assert holders() == ["old/config.yaml"]
    assert rollick.evaluate("old@92", episodes=2, trust_code=True, quiet=True) == before
    assert all(item in (format_1, {"token": SECRET}) for item in given)
