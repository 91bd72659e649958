"""Draws a cab among its places, with its last trip and the requests that it now has."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick import InputError
from rollick.tasks.cabs.world import DAY_HOURS, DAYS, MONTH_HOURS, PLACES, WAIT, World

_SIZE = (800, 480)
_MAP_CENTRE = (230, 282)
_MAP_RADIUS, _PLACE_RADIUS = 170, 24
_LIST_LEFT = 460
_PAPER, _INK, _FAINT, _GREY = "white", "#1f2933", "#dde3e9", "#7b8794"
_CAB, _GAIN, _LOSS = "#f0a800", "#17804d", "#c0392b"
_COLUMNS = {"Request": 0, "To pickup": 95, "Ride": 195, "Profit": 265}


class Scene(NamedTuple):
    offers: list[int]  # actions
    place: int
    clock: int
    hours: int
    earned: int
    came_from: int
    came_by: int  # an action


class _Canvas:
    def __init__(self) -> None:
        try:
            import pygame
        except ModuleNotFoundError:
            raise InputError('Drawing cabs needs the [video] extra. In a clone: pip install ".[video]"') from None
        pygame.font.init()
        self.pygame = pygame
        self.surface = pygame.Surface(_SIZE)
        self._font = pygame.font.Font(None, 24)
        self.surface.fill(_PAPER)
        angles = (math.tau * place / PLACES for place in range(PLACES))
        directions = (pygame.Vector2(math.sin(angle), -math.cos(angle)) for angle in angles)
        self.places = [direction * _MAP_RADIUS + _MAP_CENTRE for direction in directions]

    def write(self, text: str, colour: str = _INK, **position: object) -> None:
        letters = self._font.render(text, True, colour)
        self.surface.blit(letters, letters.get_rect(**position))

    def arrow(self, start: int, end: int, colour: str, width: int) -> None:
        """It keeps to the right, so that the way back has room."""
        along = (self.places[end] - self.places[start]).normalize()
        across = along.rotate(90)
        gap = along * (_PLACE_RADIUS + 6)
        tail, tip = self.places[start] + gap + 6 * across, self.places[end] - gap + 6 * across
        neck = tip - along * (10 + 2 * width)
        wing = across * (4 + width)
        self.pygame.draw.line(self.surface, colour, tail, neck, width)
        self.pygame.draw.polygon(self.surface, colour, [tip, neck + wing, neck - wing])


def draw(world: World, scene: Scene) -> NDArray[np.uint8]:
    canvas = _Canvas()
    shapes = canvas.pygame.draw
    day, hour = divmod(scene.clock, DAY_HOURS)
    canvas.write(f"{DAYS[day]} {hour:02}:00, hour {scene.hours} of {MONTH_HOURS}", topleft=(20, 16))
    canvas.write(f"Earned {scene.earned:,}", topright=(_SIZE[0] - 20, 16))
    for colour, share in ((_FAINT, 1), (_CAB, min(scene.hours / MONTH_HOURS, 1))):
        shapes.rect(canvas.surface, colour, (20, 42, share * (_SIZE[0] - 40), 8))

    for action in scene.offers:
        canvas.arrow(*world.rides[action - 1], _FAINT, 2)
    if scene.came_by != WAIT:
        pickup, drop_off = world.rides[scene.came_by - 1]
        if pickup != scene.came_from:
            canvas.arrow(scene.came_from, pickup, _GREY, 4)
        canvas.arrow(pickup, drop_off, _CAB, 5)
    for place, centre in enumerate(canvas.places):
        shapes.circle(canvas.surface, _CAB if place == scene.place else _FAINT, centre, _PLACE_RADIUS)
        canvas.write(str(place), center=centre)
    for left, label, colour in ((20, "Last drive to a pickup", _GREY), (215, "Last ride", _CAB)):
        canvas.write(label, colour, bottomleft=(left, _SIZE[1] - 6))

    _list_offers(canvas, world, scene)
    return np.ascontiguousarray(canvas.pygame.surfarray.array3d(canvas.surface).swapaxes(0, 1))


def _list_offers(canvas: _Canvas, world: World, scene: Scene) -> None:
    now = scene.place, scene.clock
    profits, durations, paid = world.reward[now], world.duration[now], world.paid_hours[now]
    rows = [(list(_COLUMNS), _GREY)]
    for action in sorted(scene.offers, key=lambda action: -profits[action]):
        hours = f"{durations[action] - paid[action]} h", f"{paid[action]} h"
        cells = ["{} to {}".format(*world.rides[action - 1]), *hours, f"{profits[action]:+}"]
        rows.append((cells, _GAIN if profits[action] > 0 else _LOSS))
    for row, (cells, colour) in enumerate(rows):
        for cell, left in zip(cells, _COLUMNS.values(), strict=True):
            canvas.write(cell, colour, topleft=(_LIST_LEFT + left, 76 + 24 * row))
