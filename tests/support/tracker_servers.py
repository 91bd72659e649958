"""A real MLflow server, and a real mongod that demands TLS and a password. Both listen on loopback only."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.parse
import urllib.request

from support.cluster import PATIENCE_SECONDS, free_port, unavailable

PASSWORD = "pass/w@rd-4711"
QUOTED_PASSWORD = urllib.parse.quote(PASSWORD, safe="")


class _Server:
    """Starts at once, so that two can start side by side. `ready` waits for it, and restarts one that was killed."""

    def __init__(self, folder):
        self.folder, self.port = folder / type(self).__name__, free_port()
        self.folder.mkdir()
        self._start()

    def _start(self):
        words, variables = self._command()
        variables |= {"HOME": str(self.folder), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(map(str, words), cwd=self.folder, env=variables, stdout=log, stderr=log)

    def ready(self):
        if self.process.poll() is not None:
            self._start()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                self._probe()
                return self
            except Exception:
                assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
                time.sleep(0.1)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class MLflowServer(_Server):
    """What `mlflow server` starts, without the launcher, which would import all of MLflow once more."""

    def _command(self):
        self.url = f"http://127.0.0.1:{self.port}"
        words = [sys.executable, "-m", "uvicorn", "mlflow.server.fastapi_app:app", "--host", "127.0.0.1"]
        return [*words, "--port", self.port], {
            "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{self.folder}/mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": str(self.folder / "artifacts"),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def _probe(self):
        self.get("experiments/get", experiment_id=0)

    def _ask(self, path, data=None):
        request = urllib.request.Request(
            f"{self.url}/api/2.0/mlflow/{path}", data, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=PATIENCE_SECONDS
        ) as reply:
            return json.load(reply)

    def get(self, path, **query):
        return self._ask(f"{path}?{urllib.parse.urlencode(query)}")

    def post(self, path, **body):
        return self._ask(path, json.dumps(body).encode())

    def runs(self, experiment):
        """Oldest first. Each has its info, and its params, tags and latest metrics as dicts."""
        number = self.get("experiments/get-by-name", experiment_name=experiment)["experiment"]["experiment_id"]
        runs = self.post("runs/search", experiment_ids=[number], order_by=["start_time ASC"]).get("runs", [])
        pairs = lambda run, kind: {pair["key"]: pair.get("value") for pair in run["data"].get(kind, [])}  # noqa: E731
        return [run["info"] | {kind: pairs(run, kind) for kind in ("params", "tags", "metrics")} for run in runs]

    def series(self, run, name):
        found = self.get("metrics/get-history", run_id=run["run_id"], metric_key=name, max_results=25_000)
        return sorted((int(point["step"]), point["value"]) for point in found.get("metrics", []))


class MongoServer(_Server):
    _has_user = False

    def _command(self):
        if missing := [tool for tool in ("mongod", "openssl") if not shutil.which(tool)]:
            unavailable(f"needs {' and '.join(missing)} on PATH")
        self.certificate, key, both = (self.folder / f"{name}.pem" for name in ("certificate", "key", "both"))
        if not both.exists():
            words = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
            words += ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
            subprocess.run([*words, "-keyout", key, "-out", self.certificate], check=True, capture_output=True)
            both.write_bytes(key.read_bytes() + self.certificate.read_bytes())
        words = ["mongod", "--dbpath", self.folder, "--bind_ip", "127.0.0.1", "--port", self.port, "--nounixsocket"]
        words += ["--auth", "--tlsMode", "requireTLS", "--tlsCertificateKeyFile", both, "--tlsCAFile", self.certificate]
        return [*words, "--tlsAllowConnectionsWithoutCertificates"], {}

    def url(self, port=None, user=f"rl:{QUOTED_PASSWORD}@"):
        options = f"tls=true&tlsCAFile={self.certificate}&directConnection=true"
        return f"mongodb://{user}127.0.0.1:{port or self.port}/?{options}"

    def _probe(self):
        import pymongo

        if not self._has_user:
            with pymongo.MongoClient(self.url(user=""), serverSelectionTimeoutMS=1000) as client:
                client.admin.command("createUser", "rl", pwd=PASSWORD, roles=["root"], writeConcern={"j": True})
            self._has_user = True
        self.find("admin", "nothing")

    def find(self, database, collection, **query):
        import pymongo

        with pymongo.MongoClient(self.url()) as client:
            return list(client[database][collection].find(query).sort("_id"))

    def series(self, database, run):
        metrics = self.find(database, "metrics", run_id=run["_id"])
        return {metric["name"]: list(zip(metric["steps"], metric["values"], strict=True)) for metric in metrics}
