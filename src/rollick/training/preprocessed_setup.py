"""A learner and its buffer work behind `net.preprocessor`, and know nothing of it."""

import dataclasses

from rollick.algos.learner import Setup
from rollick.policies.preprocessing import PreprocessedSource, Preprocessor


def as_learner_sees_it(setup: Setup) -> tuple[Setup, Preprocessor | None]:
    if not setup.net.preprocessor:
        return setup, None
    preprocessor = Preprocessor(setup.net.preprocessor, setup.spaces)
    if open_raw := setup.open_data:
        setup = dataclasses.replace(setup, open_data=lambda: PreprocessedSource(open_raw(), preprocessor))
    return dataclasses.replace(setup, spaces=preprocessor.spaces, frames=1), preprocessor
