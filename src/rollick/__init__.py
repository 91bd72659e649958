"""Rollick trains and evaluates reinforcement-learning policies, fast, on an ordinary CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from rollick.base.errors import InputError, RollickError, RollickWarning, RunError
from rollick.base.version import __version__

if TYPE_CHECKING:
    from rollick import extend
    from rollick.collect.episodes import Episode
    from rollick.collect.evaluation import Step
    from rollick.config.run import Config
    from rollick.training.callbacks import Callback
    from rollick.training.trainer import Trainer
    from rollick.workflows.check.api import Check, check
    from rollick.workflows.convert.api import convert
    from rollick.workflows.convert.conversion import Conversion
    from rollick.workflows.evaluate.api import evaluate
    from rollick.workflows.evaluate.results import Evaluation
    from rollick.workflows.export.api import Export, export
    from rollick.workflows.importing.api import import_model
    from rollick.workflows.load import load
    from rollick.workflows.report.api import Report, report
    from rollick.workflows.resume import resume
    from rollick.workflows.run import Run
    from rollick.workflows.train import train
    from rollick.workflows.tune.api import tune
    from rollick.workflows.tune.result import Sweep

__all__ = [
    "Callback",
    "Check",
    "Config",
    "Conversion",
    "Episode",
    "Evaluation",
    "Export",
    "InputError",
    "Report",
    "RollickError",
    "RollickWarning",
    "Run",
    "RunError",
    "Step",
    "Sweep",
    "Trainer",
    "__version__",
    "check",
    "convert",
    "evaluate",
    "export",
    "extend",
    "import_model",
    "load",
    "report",
    "resume",
    "train",
    "tune",
]

# Each name is imported when it is first used, so that `rollick --help` does not wait for the compiler.
_MODULES = {
    "Callback": "training.callbacks",
    "Check": "workflows.check.api",
    "Config": "config.run",
    "Conversion": "workflows.convert.conversion",
    "Episode": "collect.episodes",
    "Evaluation": "workflows.evaluate.results",
    "Export": "workflows.export.api",
    "Report": "workflows.report.api",
    "Run": "workflows.run",
    "Step": "collect.evaluation",
    "Sweep": "workflows.tune.result",
    "Trainer": "training.trainer",
    "check": "workflows.check.api",
    "convert": "workflows.convert.api",
    "evaluate": "workflows.evaluate.api",
    "export": "workflows.export.api",
    "import_model": "workflows.importing.api",
    "load": "workflows.load",
    "report": "workflows.report.api",
    "resume": "workflows.resume",
    "train": "workflows.train",
    "tune": "workflows.tune.api",
}


def __getattr__(name: str) -> Any:
    if name == "extend":
        return importlib.import_module("rollick.extend")
    if name not in _MODULES:
        raise AttributeError(f"module 'rollick' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rollick.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
