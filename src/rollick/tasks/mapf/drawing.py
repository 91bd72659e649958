"""Pictures of a plan: of the agents as they move, and of the paths while they are planned."""

import colorsys
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rollick.tasks.mapf.instance import Instance, Integers
from rollick.tasks.mapf.one_pass import Pass

Picture = NDArray[np.uint8]
FRAMES_PER_SECOND = 16
_FRAMES_PER_STEP = 4
_WIDTH = 640
_FLOOR, _WALL, _UNPLANNED, _COLLIDING = (250, 250, 247), (62, 66, 74), (190, 190, 190), (0, 0, 0)


class _Canvas:
    """The map, with each goal as a frame in its agent's colour."""

    def __init__(self, instance: Instance) -> None:
        self.scale = scale = min(max(_WIDTH // max(instance.free.shape), 2), 48)
        cells = np.where(instance.free[..., None], _FLOOR, _WALL).astype(np.uint8)
        self.background: Picture = cells.repeat(scale, 0).repeat(scale, 1)
        hues = np.arange(len(instance.goals)) * 0.618034 % 1
        self.colours = [np.multiply(colorsys.hsv_to_rgb(hue, 0.75, 0.85), 255).astype(int) for hue in hues]
        y, x = np.abs(np.mgrid[:scale, :scale] + 0.5 - scale / 2) / scale
        self.disc = np.hypot(x, y) < 0.36
        frame = (np.maximum(x, y) > 0.36) & (np.maximum(x, y) < 0.46)
        for goal, colour in zip(instance.goals, self.colours, strict=True):
            self.stamp(self.background, goal, frame, colour)

    def stamp(self, picture: Picture, place: NDArray[np.generic], shape: NDArray[np.bool_], colour: ArrayLike) -> None:
        x, y = np.rint(np.multiply(place, self.scale)).astype(int)
        picture[y : y + self.scale, x : x + self.scale][shape] = colour


def animate(instance: Instance, paths: Sequence[Integers]) -> Iterator[Picture]:
    """The agents move from their starts to their goals, and rest there for a second."""
    canvas = _Canvas(instance)
    for frame in range((max(map(len, paths)) - 1) * _FRAMES_PER_STEP + FRAMES_PER_SECOND):
        picture = canvas.background.copy()
        time, part = divmod(frame, _FRAMES_PER_STEP)
        for path, colour in zip(paths, canvas.colours, strict=True):
            here, there = path[min(time, len(path) - 1)], path[min(time + 1, len(path) - 1)]
            canvas.stamp(picture, here + (there - here) * part / _FRAMES_PER_STEP, canvas.disc, colour)
        yield picture


def draw_pass(planning: Pass) -> Picture:
    """The agents at their starts: grey until planned, and black if they collide. A line shows the latest path."""
    canvas = _Canvas(planning.problem.instance)
    picture = canvas.background
    for agent, start in enumerate(planning.problem.instance.starts):
        colour = _UNPLANNED if planning.unplanned[agent] else canvas.colours[agent]
        canvas.stamp(picture, start, canvas.disc, _COLLIDING if planning.colliding[agent] else colour)
    if planning.order:
        agent = planning.order[-1]
        centres = planning.problem.places_of(planning.board.paths())[agent] * canvas.scale + canvas.scale // 2
        half = canvas.scale // 10
        lows, highs = np.minimum(centres[:-1], centres[1:]) - half, np.maximum(centres[:-1], centres[1:]) + half + 1
        for (left, top), (right, bottom) in zip(lows, highs, strict=True):
            picture[top:bottom, left:right] = canvas.colours[agent]
    return picture
