"""The program that runs SUMO. libsumo holds one simulation in a process, so each episode gets a fork of its own.

It is started as a script and imports nothing of Rollick's. That also keeps libsumo's copy of Arrow away from pyarrow's.
It talks over inherited socket pairs, because TraCI's server would listen on every address of the machine.
"""

import os
import random
import shutil
import signal
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

TICK_SECONDS = 0.5
"""The time between two decisions."""
STEPS_PER_TICK = 2
EMISSIONS = {
    "fuel": "getFuelConsumption",
    "co2": "getCO2Emission",
    "co": "getCOEmission",
    "hc": "getHCEmission",
    "nox": "getNOxEmission",
    "pmx": "getPMxEmission",
}
_NOISE_METRES_PER_SECOND = 0.05
# SUMO's speed modes. Its default would cap the braking at the comfortable rate, and then the safe speed is not kept.
_KEEP_SAFE_SPEED, _NO_CHECKS = 0b011011, 0b100000


class Snapshot(NamedTuple):
    """The road after a tick. The lists have an entry for each car on it."""

    cars: list[str]
    roads: list[str]
    positions: list[float]
    """Of the front bumper, in metres along its road."""
    speeds: list[float]
    details: list[list[float]]
    """If they were asked for: the acceleration, and then the `EMISSIONS`."""
    waiting: int
    """Cars that are due, but find no room to enter."""
    entered: int
    left: int
    collisions: int


class _Traffic:
    def __init__(self, sumo: Any, command: list[str], seed: int, safety: bool, detailed: bool) -> None:
        sumo.start(command)
        self._sumo = sumo
        self._random = random.Random(seed)
        self._safety = safety
        self._detailed = detailed
        self._readers = [getattr(sumo.vehicle, name) for name in ("getAcceleration", *EMISSIONS.values())]
        self._speeds: dict[str, float] = {}

    def advance(self, ticks: int, accelerations: dict[str, float]) -> list[tuple[Any, ...]]:
        """Stops early at a collision."""
        snapshots = [self._tick(accelerations)]
        while len(snapshots) < ticks and not snapshots[-1].collisions:
            snapshots.append(self._tick(accelerations))
        return list(map(tuple, snapshots))

    def _tick(self, accelerations: dict[str, float]) -> Snapshot:
        simulation, vehicle = self._sumo.simulation, self._sumo.vehicle
        for car, speed in self._speeds.items():
            # Drawn for every car, so that a controlled one does not change the others' noise.
            slip = self._random.gauss(0.0, _NOISE_METRES_PER_SECOND)
            if car not in accelerations:
                vehicle.setPreviousSpeed(car, max(speed + slip, 0.0))
            else:
                vehicle.setSpeedMode(car, _KEEP_SAFE_SPEED if self._safety else _NO_CHECKS)
        entered = left = 0
        crashes = set()
        for _ in range(STEPS_PER_TICK):
            for car, acceleration in accelerations.items():
                vehicle.setSpeed(car, max(vehicle.getSpeed(car) + acceleration * TICK_SECONDS / STEPS_PER_TICK, 0.0))
            simulation.step()
            entered += simulation.getDepartedNumber()
            if gone := simulation.getArrivedIDList():
                left += len(gone)
                accelerations = {car: value for car, value in accelerations.items() if car not in gone}
            crashes |= {frozenset((crash.collider, crash.victim)) for crash in simulation.getCollisions()}
        cars = list(vehicle.getIDList())
        roads, positions, speeds = (
            list(map(read, cars)) for read in (vehicle.getRoadID, vehicle.getLanePosition, vehicle.getSpeed)
        )
        self._speeds = dict(zip(cars, speeds, strict=True))
        details = [[read(car) for read in self._readers] for car in cars] if self._detailed else []
        waiting = len(simulation.getPendingVehicles())
        return Snapshot(cars, roads, positions, speeds, details, waiting, entered, left, len(crashes))


def _simulate(sumo: Any, connection: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        traffic = _Traffic(sumo, *connection.recv())
        try:
            while True:
                connection.send(traffic.advance(*connection.recv()))
        except sumo.FatalTraCIError:
            if sumo.simulation.isLoaded():
                raise
            print("Its window was closed in the middle of an episode.", file=sys.stderr, flush=True)


def _serve(control: socket.socket, folder: str) -> None:
    """Forks for each connection that arrives on `control`, until the other end is closed or killed."""
    # A scheduler sends SIGTERM to every process of a job, and the trainer must finish its step to save a checkpoint.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    import libsumo

    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            try:
                control.close()
                connection = Connection(descriptors[0])  # open until the exit, so that an error is in the log by then
                _simulate(libsumo, connection)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(descriptors[0])
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
