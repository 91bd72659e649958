"""`load`: a stored policy, ready to predict."""

import os

from rollick.config.given import Overrides
from rollick.config.reading import from_mapping
from rollick.config.sources import ConfigSource
from rollick.policies.policy import Policy
from rollick.runs import locate
from rollick.training.stored import rebuild


def load(
    path: str | os.PathLike[str], /, overrides: Overrides = None, *, policy: str | None = None, trust_code: bool = False
) -> Policy:
    """The policy of a run's latest checkpoint, of RUN@best, RUN@champion or RUN@STEP, or of a checkpoint folder.

    RUN is a folder or a URI, from which only the config and the weights are fetched.
    `policy` names one, if the run trained several. For a standard network it imports nothing that the run names.
    `overrides` can name a module of the user's own again, as in {"net.encoder": "moved/file.py:Class"}.
    """
    return rebuild(locate.open_checkpoint(locate.parse_reference(path)), policy, from_mapping(overrides), trust_code)


def split_overrides(given: ConfigSource) -> tuple[ConfigSource, ConfigSource]:
    """The settings that are for `load`, and the rest."""
    rest = dict(given.values)
    for_load = {key: rest.pop(key) for key in given.values if key in ("algo", "net")}
    return ConfigSource(for_load), ConfigSource(rest)
