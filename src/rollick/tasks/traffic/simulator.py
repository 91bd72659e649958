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
CRUISING = "cruising"
"""The vehicle type of a car that has been given a speed."""
CRUISE_ACCELERATION = 1.5
"""With which such a car changes its speed, either way. For safety it may brake harder."""
_NOISE_METRES_PER_SECOND = 0.05
# SUMO's speed modes. Its default would cap the braking at the comfortable rate, and then the safe speed is not kept.
_KEEP_SAFE_SPEED, _NO_CHECKS = 0b011011, 0b100000


class Snapshot(NamedTuple):
    """The road after a tick. The lists have an entry for each car on it."""

    cars: list[str]
    roads: list[str]
    positions: list[float]
    """Of the front bumper, in metres along its road. Without details, only a request's last tick has these two."""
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
        self._driven: set[str] = set()

    def advance(self, ticks: int, accelerations: dict[str, float], wanted: dict[str, float]) -> list[tuple[Any, ...]]:
        """A driven car has an acceleration or a `wanted` speed. It stops early at a collision."""
        vehicle = self._sumo.vehicle
        for car in [*accelerations, *wanted]:
            if car not in self._driven:
                self._driven.add(car)
                if car in wanted:
                    vehicle.setType(car, CRUISING)
                vehicle.setSpeedMode(car, _KEEP_SAFE_SPEED if self._safety else _NO_CHECKS)
        snapshots: list[Snapshot] = []
        while len(snapshots) < ticks and not (snapshots and snapshots[-1].collisions):
            snapshots.append(self._tick(dict(accelerations), wanted, is_last=len(snapshots) + 1 == ticks))
        return list(map(tuple, snapshots))

    def _tick(self, accelerations: dict[str, float], wanted: dict[str, float], *, is_last: bool) -> Snapshot:
        simulation, vehicle = self._sumo.simulation, self._sumo.vehicle
        for car, speed in self._speeds.items():
            # Drawn for every car, so that a controlled one does not change the others' noise.
            slip = self._random.gauss(0.0, _NOISE_METRES_PER_SECOND)
            if car in wanted:
                asked = (wanted[car] - speed) / TICK_SECONDS
                accelerations[car] = min(max(asked, -CRUISE_ACCELERATION), CRUISE_ACCELERATION)
            elif car not in accelerations:
                vehicle.setPreviousSpeed(car, max(speed + slip, 0.0))
        entered = left = 0
        crashes = set()
        for _ in range(STEPS_PER_TICK):
            for car, acceleration in accelerations.items():
                vehicle.setSpeed(car, max(vehicle.getSpeed(car) + acceleration * TICK_SECONDS / STEPS_PER_TICK, 0.0))
            simulation.step()
            entered += simulation.getDepartedNumber()
            if gone := simulation.getArrivedIDList():
                left += len(gone)
                for car in gone:
                    accelerations.pop(car, None)
            crashes |= {frozenset((crash.collider, crash.victim)) for crash in simulation.getCollisions()}
        cars = list(vehicle.getIDList())
        speeds = list(map(vehicle.getSpeed, cars))
        located = cars if is_last or crashes or self._detailed else []
        roads = list(map(vehicle.getRoadID, located))
        positions = list(map(vehicle.getLanePosition, located))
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
