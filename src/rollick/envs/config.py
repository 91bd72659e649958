"""The `env` section of the config."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rollick.base.config import CodeConfig, Count, Section, Whole, by_flag, by_id
from rollick.base.errors import InputError, warn


class AtariConfig(Section):
    """The preprocessing of Mnih et al. (2015). Frame stacking and reward clipping have keys of their own."""

    noop_max: Annotated[Whole, Field(ge=0, le=10_000)] = 30
    frame_skip: Annotated[Count, Field(le=1000)] = 4
    size: Annotated[Count, Field(ge=16, le=160)] = 84
    grayscale: bool = True
    fire_on_reset: bool = True
    episodic_life: bool = True
    """A lost life ends the episode for learning. Scores are the whole game's all the same."""


def _cleared_by_null(value: object) -> object:
    return {} if value is None else value


class EnvConfig(Section):
    id: Annotated[str, Field(min_length=1)]
    """A Gymnasium id (module:Id-v0 too), a registered name, pkg.module:factory or path/file.py:factory."""
    kwargs: Annotated[dict[str, Any], BeforeValidator(_cleared_by_null)] = Field(default_factory=dict)
    count: Count = 16
    max_episode_steps: Count | None = None
    """A time limit, in place of the one that the id is registered with."""
    backend: Literal["auto", "compiled", "gymnasium", "pettingzoo", "ale", "envpool", "tensor"] = "auto"
    threads: Annotated[Count, Field(le=1024)] | None = None
    """Of ALE's vector env or of EnvPool. By default, one for each usable core."""
    atari: Annotated[AtariConfig | None, BeforeValidator(by_flag)] = None
    wrappers: list[Annotated[CodeConfig, BeforeValidator(by_id)]] = Field(default_factory=list)
    """Innermost first. A name without a colon is one of gymnasium.wrappers."""
    frame_stack: Annotated[Count, Field(le=1024)] = 1
    action_mask: bool = True
    """Whether a Gymnasium env's action masks are obeyed."""
    durations: bool | None = None
    """Whether an env's info["duration"] changes the discount. None leaves it to the env's metadata."""
    round_observations: bool = False
    """Accepts an observation whose changes are too small for float32 beside its size."""
    legacy: bool = False
    """Reads the env as runs of format 1 did, for which the migration sets it. See docs/reference/envs.md."""


def refuse_unless_legacy(message: str, *, legacy: bool) -> None:
    """Refuses something that format 1 allowed, but only warns in a run of that format, which must still resume."""
    if not legacy:
        raise InputError(message)
    warn(f"{message} This run goes on as before, because env.legacy is set.")
