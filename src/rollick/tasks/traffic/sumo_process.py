"""Builds a road for SUMO, and starts simulations of it in other processes."""

import importlib.metadata
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from rollick import InputError, RunError
from rollick.extend import require_extra
from rollick.tasks.traffic import simulator
from rollick.tasks.traffic.road import Road
from rollick.tasks.traffic.simulator import STEPS_PER_TICK, TICK_SECONDS, Snapshot

# Validation may fetch schemas from SUMO's website.
_OFFLINE = ("--xml-validation=never", "--xml-validation.net=never")
_RULES = (
    "--xml-validation.routes=never",
    f"--step-length={TICK_SECONDS / STEPS_PER_TICK}",
    "--time-to-teleport=-1",
    "--collision.action=warn",
    "--collision.mingap-factor=0",  # a collision is bumpers that touch
    "--no-step-log",
    "--no-warnings",
)
_GUI = ("sumo-gui", "--start", "--quit-on-end", "--window-size=1100,700")
_VIEW = """<viewsettings><scheme name="real world">
<vehicles vehicleQuality="2" vehicle_minSize="1" vehicle_exaggeration="1"/>
</scheme></viewsettings>"""


def _netconvert() -> str:
    try:
        return str(importlib.metadata.distribution("eclipse-sumo").locate_file("sumo/bin/netconvert"))
    except importlib.metadata.PackageNotFoundError:
        raise InputError("Traffic needs eclipse-sumo too. Install Rollick with its [traffic] extra.") from None


def _end(process: subprocess.Popen[bytes], control: socket.socket, folder: Path) -> None:
    control.close()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    shutil.rmtree(folder, ignore_errors=True)


class Sumo:
    """Any number of simulations of one road. They end with `close`, or with this process."""

    def __init__(self, road: Road, *, window: bool) -> None:
        if sys.platform == "win32":
            raise InputError("Traffic needs Linux or macOS, or on Windows WSL, since SUMO's processes are forked.")
        require_extra("libsumo", "traffic", "Traffic")
        netconvert = _netconvert()
        self._road = road
        self._window = window
        self._folder = Path(tempfile.mkdtemp(prefix="rollick-sumo-"))
        self._control, far = socket.socketpair()
        with far, (self._folder / "log").open("ab") as log:
            command = [sys.executable, "-P", simulator.__file__, str(far.fileno()), str(self._folder)]
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[far.fileno()],
                start_new_session=True,  # out of reach of Ctrl-C
            )
        self.close = weakref.finalize(self, _end, process, self._control, self._folder)
        texts = {"nodes": road.nodes(), "edges": road.edges(), "connections": road.connections(), "view": _VIEW}
        for name, text in texts.items():
            (self._folder / f"{name}.xml").write_text(text)
        command = [netconvert, "-n", "nodes.xml", "-e", "edges.xml", "-x", "connections.xml", "-o", "net.xml"]
        command += ["--no-internal-links", *_OFFLINE]
        built = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, start_new_session=True)
        if built.returncode:
            raise RunError(f"SUMO's netconvert failed: {built.stderr.strip()}")

    def start(self, index: int, seed: int, seconds: float, *, safety: bool, detailed: bool) -> "Simulation":
        """No two that run at once may have the same index."""
        routes = self._folder / f"routes-{index}.xml"
        routes.write_text(self._road.routes(seed, seconds))
        files = [f"--net-file={self._folder / 'net.xml'}", f"--route-files={routes}"]
        program = [*_GUI, f"--gui-settings-file={self._folder / 'view.xml'}"] if self._window else ["sumo"]
        command = [*program, *files, f"--seed={seed}", *_OFFLINE, *_RULES]
        near, far = socket.socketpair()
        simulation = Simulation(Connection(near.detach()), self._folder / "log")
        with far, simulation.explaining_errors():
            socket.send_fds(self._control, [b"."], [far.fileno()])
            simulation.connection.send((command, seed, safety, detailed))
        return simulation


class Simulation:
    """One running simulation. `ask` does not wait for the answer, so several can work at once."""

    def __init__(self, connection: Connection, log: Path) -> None:
        self.connection = connection
        self._log = log

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            lines = self._log.read_text(errors="replace").strip().splitlines()
            raise RunError(f"SUMO stopped. {lines[-1] if lines else 'It was killed, or crashed.'}") from None

    def ask(self, ticks: int, accelerations: dict[str, float], speeds: dict[str, float]) -> None:
        with self.explaining_errors():
            self.connection.send((ticks, accelerations, speeds))

    def receive(self) -> list[Snapshot]:
        with self.explaining_errors():
            return list(map(Snapshot._make, self.connection.recv()))
