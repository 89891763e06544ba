"""Time-series forecasting experiments. Each command of `forecast` is a function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forecaster.config.functions import register as register
    from forecaster.config.options import NetworkOptions as NetworkOptions
    from forecaster.config.registry import Entry as Entry
    from forecaster.errors import ForecasterError as ForecasterError
    from forecaster.errors import InputError as InputError
    from forecaster.errors import TrainingError as TrainingError
    from forecaster.workflows.backtest import backtest as backtest
    from forecaster.workflows.check import check as check
    from forecaster.workflows.compare import compare as compare
    from forecaster.workflows.export import export as export
    from forecaster.workflows.init import init as init
    from forecaster.workflows.load import Forecaster as Forecaster
    from forecaster.workflows.load import load as load
    from forecaster.workflows.models import list_models as list_models
    from forecaster.workflows.order import order as order
    from forecaster.workflows.predict import predict as predict
    from forecaster.workflows.report import report as report
    from forecaster.workflows.resume import resume as resume
    from forecaster.workflows.run import Run as Run
    from forecaster.workflows.score import score as score
    from forecaster.workflows.simulate import simulate as simulate
    from forecaster.workflows.train import train as train
    from forecaster.workflows.train import train_final as train_final
    from forecaster.workflows.train import train_many as train_many
    from forecaster.workflows.tune import tune as tune
    from forecaster.workflows.update import update as update
    from forecaster.workflows.windows import windows as windows

# Imported lazily, so that `forecast --help` starts quickly.
_EXPORTS_BY_MODULE = {
    "config.functions": ["register"],
    "config.options": ["NetworkOptions"],
    "config.registry": ["Entry"],
    "errors": ["ForecasterError", "InputError", "TrainingError"],
    "workflows.backtest": ["backtest"],
    "workflows.check": ["check"],
    "workflows.compare": ["compare"],
    "workflows.export": ["export"],
    "workflows.init": ["init"],
    "workflows.load": ["Forecaster", "load"],
    "workflows.models": ["list_models"],
    "workflows.order": ["order"],
    "workflows.predict": ["predict"],
    "workflows.report": ["report"],
    "workflows.resume": ["resume"],
    "workflows.run": ["Run"],
    "workflows.score": ["score"],
    "workflows.simulate": ["simulate"],
    "workflows.train": ["train", "train_final", "train_many"],
    "workflows.tune": ["tune"],
    "workflows.update": ["update"],
    "workflows.windows": ["windows"],
}
__all__ = [name for names in _EXPORTS_BY_MODULE.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"forecaster.{module}"), name)
    raise AttributeError(f"module 'forecaster' has no attribute '{name}'")
