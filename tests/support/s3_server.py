"""A real S3 server on loopback, SeaweedFS, behind a line that a test can cut and listen to."""

import os
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.cluster import unavailable

BUCKET, KEY, SECRET = "rollick", "test", "testsecret"
_PATIENCE_SECONDS = 180
_PORTS = [f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def _free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def client_for(port):
    import s3fs

    options = {"endpoint_url": f"http://127.0.0.1:{port}", "use_listings_cache": False, "skip_instance_cache": True}
    options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
    return s3fs.S3FileSystem(key=KEY, secret=SECRET, **options)


@contextmanager
def seaweedfs(folder):
    """Yields its S3 port, once BUCKET takes writes. It also listens at `folder`/s3.sock."""
    weed = shutil.which("weed")
    if not weed:
        unavailable("needs SeaweedFS's weed on PATH")
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    options = {"dir": ".", "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3": "true", "s3.port.iceberg": 0, **ports}
    options |= {"master.telemetry": "false", "master.peers": "none", "master.volumeSizeLimitMB": 64, "volume.max": 50}
    options |= {"volume.minFreeSpace": "10MiB", "filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
    # The first write waits for the one master to elect itself.
    options |= {"master.raftHashicorp": "true", "master.electionTimeout": "300ms", "master.heartbeatInterval": "100ms"}
    variables = {"HOME": str(folder), "DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    variables |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    words, log = [weed, "server", *(f"-{name}={value}" for name, value in options.items())], folder / "weed.log"
    with (
        log.open("w") as output,
        subprocess.Popen(words, cwd=folder, env=variables, stdout=output, stderr=output) as server,
    ):
        try:
            client, deadline = client_for(ports["s3.port"]), time.monotonic() + _PATIENCE_SECONDS
            while not _takes_writes(client):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.1)
            yield ports["s3.port"]
        finally:
            server.kill()
            for name in ("master", "volume", "filer", "s3"):  # it has no option to put these elsewhere
                Path(f"/tmp/seaweedfs-{name}-grpc-{ports[f'{name}.port.grpc']}.sock").unlink(missing_ok=True)


def _takes_writes(client):
    with suppress(Exception):
        client.makedirs(BUCKET, exist_ok=True)
        for name in ("first", "second"):  # SeaweedFS 4.18 holds back all but the first until it is 15 s old
            client.pipe_file(f"{BUCKET}/{name}", b"ready")
        return True
    return False


class Line(socketserver.ThreadingTCPServer):
    """Relays to a port on loopback, or to a socket file. While it `is_cut`, it hangs up on every request."""

    daemon_threads, block_on_close = True, False

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.is_cut, self.refused, self.sent_bytes = target, False, 0, 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        line, client = self.server, self.request
        is_port = isinstance(line.target, int)
        with suppress(OSError), socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as server:
            server.connect(("127.0.0.1", line.target) if is_port else line.target)
            for end in (client, server) if is_port else (client,):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                if line.is_cut:
                    line.refused += 1
                    return
                line.sent_bytes += len(data) if source is client else 0
                (server if source is client else client).sendall(data)


def name_server(monkeypatch, url):
    """Leaves S3 clients, in this process and its children, that one address and none of the user's own settings."""
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("fsspec.config.conf", {})
    nothing = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull)
    variables = {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, **nothing}
    variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1", "FSSPEC_CONFIG_DIR": "no-such-folder"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


if __name__ == "__main__":  # a socket file is the one way from another network namespace to the server
    print(Line(sys.argv[1]).url, flush=True)
    threading.Event().wait()
