"""`--render`: shows an env's frames as they come."""

import os
import sys

from rollick.base.arrays import Bytes
from rollick.base.errors import InputError, require_extra
from rollick.envs.rendering import has_display
from rollick.workflows.console import say

_SMALLEST_SIDE = 400


class Window:
    def __init__(self, title: str) -> None:
        self._title = title
        self._is_open = False

    def show(self, picture: Bytes | str) -> bool:
        """Shows a frame, and returns False once the window has been closed. Text goes to the terminal, in colour."""
        if isinstance(picture, str):
            if sys.stderr.isatty():
                print(picture, file=sys.stderr)
            else:
                say(picture)
            return True
        if not self._is_open:
            require_extra("pygame", "video", "--render")
            if not has_display() and "SDL_VIDEODRIVER" not in os.environ:
                raise InputError("--render needs a display, and there is none. --video FILE.mp4 works without one.")
        import pygame

        image = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        image = pygame.transform.scale_by(image, max(_SMALLEST_SIDE // max(image.get_size()), 1))
        try:
            pygame.display.init()
            screen = pygame.display.get_surface()
            if screen is None or screen.get_size() != image.get_size():
                screen = pygame.display.set_mode(image.get_size())
                pygame.display.set_caption(self._title)
        except pygame.error as error:
            raise InputError(f"--render cannot open a window: {error}. --video FILE.mp4 works without one.") from None
        self._is_open = True
        screen.blit(image, (0, 0))
        pygame.display.flip()
        return not any(event.type == pygame.QUIT for event in pygame.event.get())

    def close(self) -> None:
        if self._is_open:
            sys.modules["pygame"].display.quit()
