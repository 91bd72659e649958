"""`--video`: MP4 or GIF files, written frame by frame."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rollick.base.arrays import Bytes
from rollick.base.errors import InputError, require_extra
from rollick.base.new_files import checked_path, drafted, writing

_SUFFIXES = (".mp4", ".gif")
_NUMBER = "{episode}"
_MAX_GIF_FPS = 50  # Browsers slow down a faster GIF.


class _Encoder:
    """Encodes one file. Every frame is cropped or padded to the size of the first, which H.264 needs to be even."""

    def __init__(self, draft: Path, is_gif: bool, rate: float, like: Bytes) -> None:
        import av

        self._av = av
        self._count = 0
        height, width = (size if is_gif else size + size % 2 for size in like.shape[:2])
        self._canvas = np.zeros((height, width, 3), np.uint8)
        self._tick = 1 / Fraction(min(rate, _MAX_GIF_FPS) if is_gif else rate).limit_denominator(100)
        self._file = draft.open("xb")
        self._container = av.open(self._file, "w", "gif" if is_gif else "mp4")
        self._stream: Any = self._container.add_stream("gif" if is_gif else "libx264", rate=1 / self._tick)
        self._stream.height, self._stream.width = height, width
        self._stream.pix_fmt = "pal8" if is_gif else "yuv420p"
        # The GIF encoder would compare frames by their indices, although each has its own palette.
        self._stream.options = {"gifflags": "0"} if is_gif else {"preset": "veryfast"}
        self._palettes = self._palette_filter(width, height) if is_gif else None

    def _palette_filter(self, width: int, height: int) -> Any:
        """A filter graph that gives each frame its own palette. A shared one would need every frame in memory."""
        graph = self._av.filter.Graph()
        split = graph.add("split")
        choose = graph.add("palettegen", "stats_mode=single:reserve_transparent=0")
        use = graph.add("paletteuse", "new=1:dither=none")
        graph.add_buffer(width=width, height=height, format="rgb24", time_base=self._tick).link_to(split)
        split.link_to(use, 0, 0)
        split.link_to(choose, 1, 0)
        choose.link_to(use, 0, 1)
        use.link_to(graph.add("buffersink"))
        graph.configure()
        return graph

    def add(self, picture: Bytes) -> None:
        height, width = np.minimum(picture.shape, self._canvas.shape)[:2]
        self._canvas[:] = picture[-1, -1]
        self._canvas[:height, :width] = picture[:height, :width]
        frame = self._av.VideoFrame.from_ndarray(self._canvas.copy(), format="rgb24")
        frame.pts = self._count
        frame.time_base = self._tick
        self._count += 1
        self._encode(frame)

    def _encode(self, frame: Any) -> None:
        """None ends the stream."""
        if self._palettes:
            self._palettes.push(frame)
            with suppress(BlockingIOError, EOFError):
                while True:
                    self._container.mux(self._stream.encode(self._palettes.pull()))
        if not self._palettes or frame is None:
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._encode(None)
        self._container.close()
        self._file.close()

    def close(self) -> None:
        for opened in (self._container, self._file):
            with suppress(OSError, ValueError):  # The disk may be full.
                opened.close()


@contextmanager
def _recording(path: Path, rate: float, like: Bytes) -> Iterator[_Encoder]:
    """The file appears at the end, unless there was an exception."""
    with drafted(path) as draft:
        with writing(path):
            encoder = _Encoder(draft, path.suffix.lower() == ".gif", rate, like)
        with closing(encoder):
            yield encoder
            with writing(path):
                encoder.finish()


class Video(ExitStack):
    """A name that ends in .mp4 or .gif gets all episodes, unless it has {episode} in it. Any other is a folder."""

    def __init__(self, given: str | os.PathLike[str]) -> None:
        super().__init__()
        require_extra("av", "video", "--video")
        self._pattern = os.fspath(given)
        if not self._pattern:  # This often comes from a shell variable that is not set.
            raise InputError("--video has no value. Name an .mp4 or .gif file, or a folder.")
        suffix = os.path.splitext(self._pattern)[1].lower()  # noqa: PTH122 (a closing slash means a folder)
        if re.fullmatch(r"\.[a-z]\w{1,3}", suffix) and suffix not in _SUFFIXES:
            raise InputError(f"--video writes .mp4 or .gif files, not {suffix}. For a folder, end its name in /.")
        if suffix not in _SUFFIXES:
            self._pattern = os.path.join(self._pattern, f"episode-{_NUMBER}.mp4")  # noqa: PTH118
        self._path = self._path_for(0)
        self._encoder: _Encoder | None = None

    def _path_for(self, episode: int) -> Path:
        return checked_path(self._pattern.replace(_NUMBER, f"{episode:04}"), _SUFFIXES)

    def add(self, episode: int, picture: Bytes, rate: float) -> None:
        if self._encoder is None:
            self._path = self._path_for(episode)
            self._encoder = self.enter_context(_recording(self._path, rate, picture))
        with writing(self._path):
            self._encoder.add(picture)

    def end_episode(self) -> None:
        if _NUMBER in self._pattern:
            self.close()
            self._encoder = None
