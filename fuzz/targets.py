"""Each reader with its seeds, which are made from the tests' fixtures. Nothing here needs atheris."""

import ast
import base64
import hashlib
import json
import logging
import os
import re
import shutil
import socket
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, chdir, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import h11
import httpx
import numpy as np
import safetensors.numpy

import mutations
import rollick
from rollick.base import imports, yaml_text
from rollick.base.errors import InputError, RunError
from rollick.config import reading, resolve
from rollick.remote_learner import app, messages
from rollick.remote_learner.connection import Connection
from rollick.remote_learner.errors import Refusal
from rollick.remote_learner.learner_pool import LearnerId, LearnerPool, PoolSettings
from rollick.workflows.tune.plan import Plan

ROOT = Path(__file__).absolute().parent.parent
PACKAGE = Path(rollick.__file__).parent
STORED_RUNS = ROOT / "tests/runs/format_1"
sys.path.append(str(ROOT / "tests"))

from support import dataset_files, foreign_files, remote_runs, remote_servers  # noqa: E402


class Forbidden(BaseException):
    """What no input may bring about. No handler of the reader's may take it."""


class Target(NamedTuple):
    read: Callable
    """Takes the files, which are also in the working folder."""
    seeds: Callable
    sources: list[str]
    """The reader's files, whose coverage guides the fuzzer."""
    refusals: tuple = (InputError,)

    def words(self):
        """The names that those files mention."""
        paths = sorted(path for pattern in self.sources for path in PACKAGE.glob(pattern))
        nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
        texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        texts += [ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)]
        return sorted({word for text in texts if re.fullmatch(r"[a-z_][\w. -]*\w", text) for word in text.split()})


def _forbid(what):
    def refuse(*arguments, **_):
        raise Forbidden(f"{what}: {arguments}")

    return refuse


@contextmanager
def confined(folder):
    """Works in `folder`, where no address can be contacted and no code that an input names can be imported."""
    with ExitStack() as stack:
        stack.enter_context(chdir(folder))
        places = {"ROLLICK_STATE_DIR": str(folder / "state"), "MINARI_DATASETS_PATH": str(folder / "minari")}
        stack.enter_context(mock.patch.dict(os.environ, places))
        stack.enter_context(mock.patch.object(imports, "import_module", _forbid("it imports")))
        for owner, names in (socket.socket, "connect connect_ex sendto"), (socket, "getaddrinfo gethostbyname"):
            for name in names.split():
                stack.enter_context(mock.patch.object(owner, name, _forbid("it contacts")))
        stack.enter_context(mock.patch.object(os, "fsync"))
        stack.enter_context(mock.patch.object(logging.getLogger("rollick"), "disabled", True))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        yield


def execute(name, files):
    """Whether the input is accepted. Any error but the reader's own refusal is raised."""
    folder = Path("inputs/input").absolute()
    for file, content in files.items():
        if not (path := (folder / file).resolve()).is_relative_to(folder.resolve()):
            raise ValueError(f"{file} lies outside the input's folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    try:
        with chdir(folder):
            TARGETS[name].read(files)
    except TARGETS[name].refusals:
        return False
    finally:
        shutil.rmtree(folder)
    return True


def _files_in(folder, prefix=""):
    paths = sorted(filter(Path.is_file, folder.rglob("*")))
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _json(value):
    return json.dumps(value).encode()


def _no_such_module(place, key):
    raise InputError(f"{key}: there is no module {place}.")


def read_config(files):
    """A user's own config may name code, which is then not found."""
    with mock.patch.object(imports, "import_module", _no_such_module):
        lines = os.fsdecode(files.get("arguments.txt", b"")).replace("\0", "").splitlines()  # as in an argv
        later = reading.from_arguments(lines)
        if "sweep.yaml" in files:
            Plan(reading.from_file(Path("sweep.yaml")).under(later), None, None).check()
        else:
            resolve.plan_new_run("config.yaml" if "config.yaml" in files else "CartPole-v1", later, False)


_SECTIONS = [
    {
        "init_from": "earlier@best",
        "eval": {"every_steps": 50, "env": {"kwargs": {"level": 7}}},
        "callbacks": ["a.py:B"],
    },
    {"policies": {"hunter": {"agents": "a*", "algo": {"lr": 0.1}}, "prey": {"frozen": "runs/prey"}}},
    {
        "selfplay": {
            "opponents": {"champion": 0.6, "past": 0.4},
            "gate": {"games": {"min": 100}},
            "learning_rates": [0.1],
        }
    },
    {"learner": {"url": "http://127.0.0.1:1"}, "storage": "s3://bucket/runs", "workers": {"count": 2, "files": ["a"]}},
    {"track": {"tensorboard": True, "mlflow": {"experiment": "a"}, "sacred": {"folder": "results"}}},
    {"algo": "bc", "data": {"path": ["a.csv"], "actions": {"low": -1, "high": 1}, "columns": {"action": ["a*"]}}},
    {"algo": {"rnd": True, "lr": {"schedule": "linear", "start": 0.1}}, "stop": {"metric": {"eval/a": 1}, "steps": 9}},
    {"net": {"encoders": {"a": {"conv": [{"channels": 2, "kernel": 3}]}}}, "env.wrappers": [{"id": "ClipReward"}]},
]
_SWEEPS = [
    {"algo.lr": {"loguniform": [1e-3, 0.1]}, "tune": {"trials": 4, "scheduler": "asha"}, "stop.steps": 1000},
    {"algo": {"grid": ["ppo", "dqn"]}, "net.hidden": {"choice": [[4], [8]]}, "tune": {"seeds": 2}},
    {"algo.gamma": {"uniform": [0.9, 1]}, "tune": {"scheduler": "pbt", "trials": 4, "points": [{"seed": 1}]}},
]


def config_seeds():
    def written(values):
        return yaml_text.dump({"env": "CartPole-v1"} | values).encode()

    runs = remote_runs.PPO, remote_runs.APEX, remote_runs.SAC
    seeds = [{"config.yaml": written(values)} for values in (*runs, *_SECTIONS)]
    seeds += [{"sweep.yaml": written(values)} for values in _SWEEPS]
    seeds.append({"config.yaml": b"env: &a {id: Acrobot-v1} # a note\neval:\n  env: {<<: *a}\nseed: !!int 0x1f\n"})
    seeds.append({"config.yaml": (STORED_RUNS / "dqn/config.yaml").read_bytes(), "arguments.txt": b"algo.lr=1e-3"})
    for values in (remote_runs.DQN, *_SECTIONS[:4]):
        seeds.append({"arguments.txt": "\n".join(f"{key}={json.dumps(own)}" for key, own in values.items()).encode()})
    return seeds


def read_foreign(files):
    [name] = files.keys() - {"_overrides"}
    overrides = json.loads(files.get("_overrides", b"{}"))
    for lenient in (False, True):
        with suppress(*() if lenient else (InputError,)):
            return json.dumps(rollick.convert(name, overrides, lenient=lenient).summary())


def foreign_seeds():
    texts = [foreign_files.RL_GAMES, foreign_files.RLLIB]
    texts += [foreign_files.RLLIB.replace("PPO", name) for name in ("DQN", "APEX", "IMPALA")]
    texts.append(foreign_files.RLLIB.replace("PPO", "SAC").replace("Acrobot", "Pendulum"))
    texts.append(foreign_files.RLLIB + "    lr: {grid_search: [0.1, 0.2]}\n    model: {fcnet_hiddens: [8]}\n")
    stored = {
        "env": "CartPole-v0",
        "num_sgd_iter": 2,
        "clip_param": 0.2,
        "kl_coeff": 0.2,
        "lr_schedule": [[0, 0.1], [99, 0]],
        "model": {"use_lstm": True},
    }
    zoo = [
        {"ppo.yaml": foreign_files.ZOO.encode(), "_overrides": _json({"env": env})}
        for env in ("Acrobot-v1", "ALE/Pong-v5")
    ]
    replay = b"\n  n_timesteps: 900\n  policy: MlpPolicy\n  buffer_size: 99\n  train_freq: [1, step]\n  normalize: true"
    zoo += [{"sac.yaml": b"Pendulum-v1:" + replay}, {"dqn.yaml": b"CartPole-v1:" + replay}]
    return (
        [{"file.yaml": text.encode()} for text in texts]
        + zoo
        + [{"params.json": _json(stored), "_overrides": _json({"algo": "ppo"})}]
    )


def read_model(files):
    """The pickles within the archive are files of their own here, so that a mutation reaches them."""
    data = json.loads(files["_plain"])
    with suppress(ValueError, TypeError, RecursionError):
        data = dict(json.loads(files["data.json"]))
    members = {}
    for name, content in files.items():
        folder, _, inner = name.partition("/")
        if folder == "pickled":
            data[inner] = {":serialized:": base64.b64encode(content).decode()}
        elif folder.endswith(".tensors"):
            members.setdefault(folder.replace(".tensors", ".pth"), {})[inner] = content
    archive = {name: mutations.zipped(own) for name, own in members.items()}
    Path("model.zip").write_bytes(mutations.zipped(archive | {"data": _json(data)}))
    normalizer = "normalizer.pkl" if "normalizer.pkl" in files else None
    given = {"env": "Pendulum-v1", "threads": 1}
    _predict(rollick.load(rollick.import_model("model.zip", given, normalizer=normalizer, lenient=True, quiet=True)))


def model_seeds():
    from stable_baselines3 import PPO, SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    seeds = []
    for algorithm in (PPO, SAC):
        envs = VecNormalize(make_vec_env("Pendulum-v1"))
        algorithm("MlpPolicy", envs, policy_kwargs={"net_arch": [2]}, seed=0, device="cpu").save("model.zip")
        envs.save("normalizer.pkl")
        members = mutations.unzipped(Path("model.zip").read_bytes())
        data = json.loads(members["data"])
        pickled = [name for name, value in data.items() if isinstance(value, dict) and ":serialized:" in value]
        files = {f"pickled/{name}": base64.b64decode(data.pop(name)[":serialized:"]) for name in pickled}
        for name in ("policy", "pytorch_variables"):
            files |= {f"{name}.tensors/{key}": own for key, own in mutations.unzipped(members[f"{name}.pth"]).items()}
        files["data.json"] = files["_plain"] = _json(data)
        seeds.append(files | {"normalizer.pkl": Path("normalizer.pkl").read_bytes()})
    return seeds


def _sign(folder):
    """Makes the checksums right, so that what lies behind them is reached."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        manifest = json.loads((folder / "manifest.json").read_bytes())
        for path in folder.iterdir():
            for listing in (manifest["files"], manifest["pieces"]):
                if {"bytes", "sha256"} <= set(listing.get(path.name, ())):
                    listing[path.name]["sha256"] = hashlib.sha256(content := path.read_bytes()).hexdigest()
                    listing[path.name]["bytes"] = len(content)
        rest = json.dumps(
            {key: manifest[key] for key in manifest.keys() - {"sha256"}}, sort_keys=True, separators=(",", ":")
        )
        (folder / "manifest.json").write_text(
            json.dumps(manifest | {"sha256": hashlib.sha256(rest.encode()).hexdigest()})
        )


def read_checkpoint(files):
    """The files lie over those of a stored run's checkpoint."""
    name, verb = files["_run"].decode().split()
    stored = _latest_of(name)
    folder = shutil.copytree(stored, Path("run/checkpoints", stored.name))
    shutil.copy(STORED_RUNS / name / "run.json", "run")
    if verb != "resume":  # parsing a whole config would take most of the time
        (folder / "config.yaml").write_text("env: CartPole-v1")
    for file in files.keys() - {"_run"}:
        (folder / file).write_bytes(files[file])
    _sign(folder)
    if verb == "resume":
        with rollick.Trainer.restore("run") as trainer:
            trainer.save()
    else:
        policy = rollick.load(f"run@{verb}", policy="default")
        _predict(policy)


def _predict(policy):
    spaces = policy.spaces
    observation = spaces.observations.decode(*(array[0] for array in spaces.blank_inputs(1)[:2]))
    policy.predict(observation, action_masks=np.ones(spaces.choices, bool) if spaces.choices else None)


def _latest_of(name):
    return max((STORED_RUNS / name / "checkpoints").iterdir(), key=lambda path: int(path.name))


def checkpoint_seeds():
    uses = [f"{name} best" for name in ("discrete", "box", "dqn", "sac", "iql")]
    uses += ["selfplay champion", "impala resume", "dqn resume"]
    seeds = []
    for use in uses:
        stored = _files_in(_latest_of(use.split()[0]))
        seeds.append({"_run": use.encode(), "manifest.json": stored["manifest.json"]})
        if use in ("discrete best", "dqn best"):
            seeds.append({"_run": use.encode(), "policy.safetensors": stored["policy.safetensors"]})
    return seeds


def read_dataset(files):
    """`read` also holds each chunk to the types that the learners' kernels rely on."""
    keys = json.loads(files["_keys"])
    spaces = dataset_files.SPACES.get(keys.pop("spaces", None))
    dataset_files.read(spaces=spaces, **keys)


def _table_seeds(suffix):
    log = dataset_files.log
    rows = range(6)
    lists = log(observation_0=None, observation_1=None, observation=[[row, 0.5] for row in rows])
    tables = [
        (log(), {"spaces": "plain"}),
        (log(), {"actions": {"low": -1, "high": 3}, "outcomes": False}),
        (log(terminated=None, truncated=None, episode=list("aaabbb"), step=[0, 1, 2] * 2), {"actions": 3, "ends": 3}),
        (lists | {"next_observation": lists["observation"], "action_mask": [[1, 1, 1]] * 6}, {"actions": 3}),
        (lists | {"duration": [2.0] * 6}, {"spaces": "plain", "columns": {"duration": "duration"}}),
    ]
    name = f"table{suffix}"
    return [
        {name: Path(dataset_files.write_table(name, columns)).read_bytes(), "_keys": _json(keys | {"path": name})}
        for columns, keys in tables
    ]


def csv_seeds():
    seeds = _table_seeds(".csv")
    european = b"A title\n" + seeds[0]["table.csv"].replace(b",", b";").replace(b".", b",")
    keys = _json({"path": "table.csv", "spaces": "plain", "encoding": "utf-16"})
    return [
        *seeds,
        seeds[0] | {"table.csv": european},
        {"table.csv": european.decode().encode("utf-16"), "_keys": keys},
    ]


def parquet_seeds():
    own = STORED_RUNS / "episodes.parquet", ROOT / "tests/data/layout_1/transitions.parquet"
    keys = _json({"path": "own.parquet"})
    return _table_seeds(".parquet") + [{"own.parquet": path.read_bytes(), "_keys": keys} for path in own]


def minari_seeds():
    seeds = []
    for kind, data_format in [
        *(("plain", name) for name in ("hdf5", "arrow", "parquet")),
        *((kind, name) for kind in ("nested", "image") for name in ("hdf5", "arrow")),
    ]:
        spaces = dataset_files.SPACES[kind]
        name = f"{kind}-{data_format}-v0"
        episode = {"rewards": np.ones(3), "terminations": np.arange(3) == 2, "truncations": np.zeros(3, bool)}
        for key, space, count in ("observations", spaces.observation, 4), ("actions", spaces.action, 3):
            space.seed(0)
            episode[key] = dataset_files.stacked(space, [space.sample() for _ in range(count)])
        dataset_files.write_minari(spaces, [episode], name, data_format=data_format)
        files = _files_in(Path("minari", name), "set/")
        files = {name: content for name, content in files.items() if not name.endswith("0/metadata.json")}
        seeds.append(files | {"_keys": _json({"path": "set"})})
    return seeds


def read_mapf(files):
    from rollick.tasks.mapf.files import find_scenarios, read_instance

    for paths in find_scenarios(Path()):
        read_instance(*paths, agents=3)


def mapf_seeds():
    from rollick.tasks.mapf.files import write_instance
    from support.mapf_tools import drawn

    write_instance(drawn(0, agents=4), Path("a"))
    plain = {name: Path(name).read_bytes() for name in ("a.map", "a.scen")}
    return [plain, *(plain | {"a.scen": plain["a.scen"].replace(b"\t", mark)} for mark in (b",", b";", b" "))]


_LIMITS = PoolSettings(memory_bytes=10**8, learners=1)
_PATH = "/v1/runs/run/policies/policy"
_HEAD = f"POST {_PATH}/updates HTTP/1.1\nHost: localhost\nContent-Type: {messages.TENSORS}\nContent-Length: SIZE\n"
_RUNS = {
    "ppo": remote_runs.PPO | {"algo.rollout": 4, "env.count": 2},
    "impala": remote_runs.IMPALA | {"env": "Pendulum-v1", "algo.rollout": 4, "env.count": 2, "algo.minibatch": 8},
    "apex": remote_runs.APEX | {"algo.warmup": 0, "algo.updates_per_step": 0.1, "algo.normalize_observations": True},
    "sac": remote_runs.SAC | {"algo.warmup": 0, "algo.updates_per_step": 0.15},
}


def _step_with(settings, answer):
    """One iteration of a run whose server is the function `answer(method, body)`."""
    remote = {"learner.url": "http://learner.invalid", "learner.retry_seconds": 0}
    with (
        mock.patch.object(Connection, "request", lambda _, method, path, body, gives_up: answer(method, body)),
        rollick.Trainer(settings | remote) as trainer,
    ):
        trainer.step()


def _conversation(settings):
    """The body and the reply of the first request by each method."""
    seen = {}
    name = LearnerId("run", "policy")
    about = _json({"protocol": 1, "server": "a mock", "max_body_bytes": 10**6})

    def answer(method, body):
        reply = host.open(name, body).model_dump_json().encode() if method == "PUT" else about
        reply = host.update(name, body) if method == "POST" else reply
        seen.setdefault(method, (body, reply))
        return reply

    with closing(LearnerPool(_LIMITS)) as host:
        _step_with(settings, answer)
    return seen


def _with_right_hash(body):
    with suppress(Refusal, ValueError, TypeError, RecursionError):
        fields = json.loads(messages.metadata_of(body, "message"))
        tensors = messages.tensors_of(body)
        fields["state_hash"] = messages.PackedState.read(tensors).hash()
        return safetensors.numpy.save(tensors, {"message": json.dumps(fields)})
    return body


def _serve(host, head, body):
    """Has the server's app answer one request. uvicorn would have parsed its head with h11."""
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(head.replace(b"SIZE", b"%d" % len(body)).replace(b"\n", b"\r\n") + b"\r\n")
    try:
        request = parser.next_event()
        method = request.method.decode()
        url = httpx.URL("http://localhost", raw_path=request.target)
    except (h11.RemoteProtocolError, httpx.InvalidURL, AttributeError) as error:  # the last for a cut-off head
        raise Refusal("refused", repr(error)) from None
    headers = {name.decode().title(): value for name, value in request.headers}

    def fail(error):
        raise error

    with mock.patch.object(app, "_internal", fail):
        response = remote_servers.call_app(host, method, url, body, headers)
    if response.status_code != 200:
        raise Refusal("refused", response.text)


def read_requests(files):
    with closing(LearnerPool(_LIMITS)) as host:
        _serve(host, _HEAD.replace("POST", "PUT").replace("/updates", "").encode(), files["setup.safetensors"])
        # Whoever has the token may keep a server busy.
        if int(json.loads(messages.metadata_of(files["setup.safetensors"], "message"))["algo"].get("epochs", 1)) < 10:
            _serve(host, files.get("head.txt", _HEAD.encode()), _with_right_hash(files["update.safetensors"]))


def request_seeds():
    remote_runs.write_steps()
    runs = [
        *_RUNS.values(),
        _RUNS["ppo"] | {"data": "steps.csv", "data.memory_mb": 1},
        remote_runs.OFFLINE | {"algo.name": "iql"},
    ]
    seeds = [
        {"setup.safetensors": seen["PUT"][0], "update.safetensors": seen["POST"][0]}
        for seen in map(_conversation, runs)
    ]
    return [*seeds, seeds[0] | {"head.txt": _HEAD.encode()}]


def read_replies(files):
    replies = {
        "GET": files["about.json"],
        "PUT": files["setup.json"],
        "POST": _with_right_hash(files["reply.safetensors"]),
    }
    _step_with(_RUNS[files["_run"].decode()], lambda method, _: replies.get(method, b"{}"))


def reply_seeds():
    names = {"about.json": "GET", "setup.json": "PUT", "reply.safetensors": "POST"}
    talks = {run: _conversation(settings) for run, settings in _RUNS.items()}
    return [{"_run": run.encode()} | {name: seen[how][1] for name, how in names.items()} for run, seen in talks.items()]


def seeds_in(folder, target):
    """Real files of your own, if they are small."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and path.stat().st_size < 6000]
    if target == "mapf":
        pairs = [(path, path.with_suffix(".scen")) for path in paths if path.suffix == ".map"]
        return [{"a.map": one.read_bytes(), "a.scen": other.read_bytes()} for one, other in pairs if other in paths]
    configs = [path for path in paths if path.suffix in (".yaml", ".yml", ".json")]
    # The name of another tool's file may say whose it is, or for which algorithm.
    names = [
        "config.yaml" if target == "config" else path.name.lstrip("_").replace(".yml", ".yaml") for path in configs
    ]
    return [{name: path.read_bytes()} for name, path in zip(names, configs, strict=True)]


_CONFIG = [
    *("base/yaml_text.py", "base/schedules.py", "config/*.py", "**/config.py", "algos/*.py"),
    *("workflows/tune/plan.py", "workflows/tune/space.py"),
]
_DATASETS = ["data/datasets/*.py", "data/csv_reader.py", "data/descriptions.py"]
_CHECKPOINT = ["runs/checkpoint.py", "runs/locate.py", "runs/ranking.py", "training/stored.py", "training/state.py"]
_SPACES = ["data/descriptions.py", "data/spaces.py", "networks/*.py"]
_REMOTE = ["remote_learner/*.py", "runs/trees.py"]
TARGETS = {
    "config": Target(read_config, config_seeds, _CONFIG),
    "foreign": Target(read_foreign, foreign_seeds, ["workflows/convert/**/*.py"]),
    "model": Target(read_model, model_seeds, ["workflows/importing/*.py"]),
    "checkpoint": Target(read_checkpoint, checkpoint_seeds, _CHECKPOINT + _SPACES),
    "csv": Target(read_dataset, csv_seeds, _DATASETS),
    "parquet": Target(read_dataset, parquet_seeds, _DATASETS),
    "minari": Target(read_dataset, minari_seeds, _DATASETS),
    "mapf": Target(read_mapf, mapf_seeds, ["tasks/mapf/files.py"]),
    "requests": Target(read_requests, request_seeds, _REMOTE + _SPACES, (Refusal,)),
    "replies": Target(read_replies, reply_seeds, _REMOTE, (InputError, RunError)),
}
