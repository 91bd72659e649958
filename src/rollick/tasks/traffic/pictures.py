"""The frames of a video, and the time-space plot. Neither needs a display."""

import itertools
from collections import defaultdict

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from rollick.tasks.traffic.episode import Episode
from rollick.tasks.traffic.road import CAR_METRES
from rollick.tasks.traffic.simulator import TICK_SECONDS

_COLOURS = colormaps["RdYlGn"]
_CONTROLLED_COLOUR = "#0050ff"


def frame(episode: Episode) -> NDArray[np.uint8]:
    """From above. A car's colour is its speed, and a controlled one has a blue ring."""
    road, now = episode.road, episode.now
    tick = len(episode.ticks)
    image = Image.new("RGB", road.picture_size, "white")
    pen = ImageDraw.Draw(image)
    for name, (start, end) in road.spans.items():
        pen.line([road.pixel(name, place) for place in np.linspace(start, end, 60)], "#404040", 16, "curve")
    for car, name, place, speed in zip(now.cars, now.roads, road.places(now), now.speeds, strict=True):
        colour = tuple(map(int, _COLOURS(speed / road.usual_speed, bytes=True)[:3]))
        pen.line([road.pixel(name, place - CAR_METRES), road.pixel(name, place)], colour, 9)
        if episode.is_driven(car, tick):
            pen.circle(road.pixel(name, place - CAR_METRES / 2), 17, outline=_CONTROLLED_COLOUR, width=3)
    mean = f"    mean speed {np.mean(now.speeds):.1f} m/s" if now.cars else ""
    waiting = f"    {now.waiting} waiting to enter" if now.waiting else ""
    pen.text((8, 4), f"{tick * TICK_SECONDS:.0f} s{mean}{waiting}", "black", font_size=15)
    return np.asarray(image)


def time_space_plot(episode: Episode) -> Figure:
    """A line for each car. A jam is a red band that runs against the traffic."""
    road = episode.road
    paths = defaultdict(list)
    for tick, now in enumerate(episode.warming + episode.ticks, 1 - len(episode.warming)):
        for car, place, speed in zip(now.cars, road.places(now), now.speeds, strict=True):
            paths[car].append((tick * TICK_SECONDS, place, speed, episode.is_driven(car, tick)))
    # [piece, its two ends, (time, place, speed, is driven)], without the jumps where a ring closes
    pieces = np.array([pair for path in paths.values() for pair in itertools.pairwise(path)]).reshape(-1, 2, 4)
    pieces = pieces[pieces[:, 1, 1] >= pieces[:, 0, 1]]
    figure = Figure((10, 4), layout="constrained")
    axes = figure.subplots()
    lines = LineCollection(list(pieces[:, :, :2]), array=pieces[:, 1, 2], cmap=_COLOURS, clim=(0, road.usual_speed))
    axes.add_collection(lines)
    driven = list(pieces[pieces[:, 1, 3] > 0, :, :2])
    axes.add_collection(LineCollection(driven, colors=_CONTROLLED_COLOUR, linewidths=0.8))
    axes.axvline(0, color="black", linewidth=1)
    axes.set(xlabel="Seconds after the warm-up", ylabel="Position (m)", ylim=(0, road.length), facecolor="#e4e4e4")
    axes.set_xlim(-len(episode.warming) * TICK_SECONDS, len(episode.ticks) * TICK_SECONDS)
    figure.colorbar(lines, label="Speed (m/s)")
    return figure
