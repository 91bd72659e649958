"""Starts and kills the nodes of `rollick launch`, and finds out which addresses a command tries to reach."""

import ipaddress
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.command import COMMAND, environment
from support.worker_processes import assert_all_end

PATIENCE_SECONDS = 180
# What the tests' own scheduler, or their user, may have set.
_FOREIGN = re.compile(
    r"(RAY|SLURM|OMPI|MV2|MPI|PMIX?|AZ_BATCH\w*|AWS_BATCH|MASTER|TORCHELASTIC)_|(LOCAL_|NODE_)?(RANK|WORLD_SIZE)$"
    r"|NNODES$|NUM_NODES$|JOB_COMPLETION_INDEX$|ROLLICK_LAUNCHED"
)
_SOCKET_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')
_OWN_ADDRESS_CALL = re.compile(r"\d+ +(<\.\.\. )?(bind|getsockname)\b")


def unavailable(reason):
    """A user's machine may lack a tool. CI may not."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def clean_environment(**more):
    kept = {name: value for name, value in environment().items() if not _FOREIGN.match(name)}
    return {**kept, **{name: str(value) for name, value in more.items()}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Network:
    """A network namespace with only a loopback device, so that nothing can leave it. Its commands run under strace.

    `own` are more addresses for that device, which Rollick and Ray take for those of a real network.
    """

    def __init__(self, *own):
        if missing := [tool for tool in ("strace", "unshare", "nsenter", "ip") if not shutil.which(tool)]:
            unavailable(f"needs {', '.join(missing)}")
        is_root = os.geteuid() == 0
        steps = ["ip link set lo up", *(f"ip address add {address}/32 dev lo" for address in own), "echo", "exec cat"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._holder = subprocess.Popen(["unshare", "-n" if is_root else "-rn", "sh", "-ec", ";".join(steps)], **pipes)
        if not self._holder.stdout.readline():
            unavailable(f"cannot make a network namespace: {self._holder.communicate()[1].decode()}")
        self._enter = ["nsenter", f"--target={self._holder.pid}", "--net"]
        self._enter += [] if is_root else ["--user", "--preserve-credentials"]
        self._folder, self._traces = tempfile.TemporaryDirectory(), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()
        self._folder.cleanup()

    def inside(self, words):
        """The command that runs `words` here. With -D the process that it starts is theirs, and not strace."""
        self._traces.append(trace := Path(self._folder.name, str(len(self._traces))))
        calls = ["-e", "trace=connect,sendto,sendmsg,sendmmsg,bind,getsockname", "-e", "signal=none", "-s", "0"]
        return [*self._enter, "strace", "-D", "-f", "--seccomp-bpf", "-qq", "-v", *calls, "-o", str(trace), *words]

    def _calls(self, *, are_own):
        """Those that show a socket's own address, or those that show where it is aimed."""
        lines = (line for trace in self._traces for line in trace.read_text(errors="replace").splitlines())
        return [line for line in lines if bool(_OWN_ADDRESS_CALL.match(line)) == are_own]

    def foreign_ports(self):
        """Every port tried so far, on loopback too, that none of the traced processes has had."""
        tried, own = (_SOCKET_ADDRESS.findall("\n".join(self._calls(are_own=are_own))) for are_own in (False, True))
        return {int(port) for port, _ in tried} - {int(port) for port, _ in own}

    def outside_addresses(self):
        """Every host:port tried so far that is not loopback. A name server counts wherever it is."""
        found = set()
        for line in self._calls(are_own=False):
            if "/run/systemd/resolve/" in line:
                found.add("systemd-resolved:53")
            for port, text in _SOCKET_ADDRESS.findall(line):
                address = ipaddress.ip_address(text)
                address = getattr(address, "ipv4_mapped", None) or address
                if port == "53" or not address.is_loopback:
                    found.add(f"{address}:{port}")
        return found


class Process:
    """A command in the background, as a job of its own. Leaving the `with` kills whatever is left of it."""

    def __init__(self, *words, network=None, **variables):
        words = list(map(str, words))
        self._folder = tempfile.TemporaryDirectory()
        self._stdout, self._stderr = Path(self._folder.name, "stdout"), Path(self._folder.name, "stderr")
        self._seen = {}
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self._process = subprocess.Popen(
                network.inside(words) if network else words,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=clean_environment(**variables),
                process_group=0,
            )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    def is_running(self):
        return self._process.poll() is None

    def tree(self):
        """It and its descendants, with those that earlier calls saw and that still run, wherever they have moved."""
        if self.is_running():
            with suppress(psutil.Error):
                root = psutil.Process(self.pid)
                self._seen.update({process.pid: process for process in [root, *root.children(recursive=True)]})
        return [process for process in self._seen.values() if process.is_running()]

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            was_running = self.is_running()
            if condition():
                return self.tree()
            assert was_running and time.monotonic() < deadline, self.stdout + self.stderr
            time.sleep(0.05)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.stdout + self.stderr)

    def finish(self, status=0):
        """Waits for it to end with that status, and for every process that it was seen to have."""
        self.wait_until(lambda: not self.is_running())
        assert self._process.returncode == status, self.stdout + self.stderr
        assert_all_end([process.pid for process in self.tree()])
        return self

    def kill_tree(self):
        """As if its machine had lost power: all are stopped first, so that none can react to another's death."""
        stopped = set()
        while running := set(self.tree()) - stopped:
            for process in running:
                with suppress(psutil.Error):
                    process.suspend()
            stopped |= running
        folders = set()
        for process in stopped:
            with suppress(psutil.Error):
                folders.update(re.findall(r'"folder": "([^"]*/rollick-ray-\w+)"', " ".join(process.cmdline())))
                process.kill()
        self._process.wait()
        assert_all_end([process.pid for process in stopped])
        for folder in folders:  # nobody is left to remove it
            shutil.rmtree(folder, ignore_errors=True)

    def close(self):
        self.kill_tree()
        self._folder.cleanup()


def outside_addresses(*words, status=0, **variables):
    """Runs a command to its end with only loopback, and returns what else it or its children tried to reach."""
    with Network() as network, Process(*words, network=network, **variables) as process:
        process.finish(status)
        return network.outside_addresses()


class Cluster:
    """The nodes of one job: `start(rank)` runs `rollick launch OPTIONS -- COMMAND`, and gives its `Process`."""

    def __init__(self, *command, size=2, options=(), network=None, **variables):
        self.port = free_port()
        self._words, self._network, self._nodes = [*COMMAND, "launch", *options, "--", *command], network, []
        self._variables = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port, **variables}
        self.token_file = Path(f"/tmp/rollick-launch-{os.getuid()}-{self.port}.token")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            node.close()
        self.token_file.unlink(missing_ok=True)

    def start(self, rank, network=None, **variables):
        variables = {**self._variables, "RANK": rank, **variables}
        self._nodes.append(Process(*self._words, network=network or self._network, **variables))
        return self._nodes[-1]
