"""Measures how much of a job is done, from the epochs and the finished fits of its models."""

import threading
from collections.abc import Iterator
from dataclasses import replace

from forecaster.config.registry import get_model_entry
from forecaster.config.resolved import ResolvedExperiment
from forecaster.models.base import EpochRecord, Hooks

# Typical times of a fit, relative to that of a statistical model. They only shape the estimate of the time left.
NETWORK_WORK = 10.0
TREE_WORK = 4.0
REFIT_SHARE = 0.5
"""Of the first fit. Networks continue from their weights, and ensembles have dropped members."""
FORECAST_SHARE = 0.15
"""Of the first fit: the forecasts of the training and test rows."""
PRETRAINED_FORECAST_SHARE = 1.0
"""A pretrained model does its work when it forecasts."""
REFIT_SCOPE = "refit"


class WorkTracker:
    """Turns the events of one job into calls of `hooks.on_progress`, with a fraction that never falls.

    Args:
        experiment: The job's experiment, whose members are the units of work.
        hooks: The job's hooks.
        may_refit: Whether the model is refitted after validation, if it supports that.
    """

    def __init__(self, experiment: ResolvedExperiment, hooks: Hooks, may_refit: bool) -> None:
        self._hooks = hooks
        capabilities = experiment.capabilities
        self._work = dict(_iter_fit_work(experiment, ()))
        forecast_share = PRETRAINED_FORECAST_SHARE if capabilities.extras else FORECAST_SHARE
        forecast_work = forecast_share * sum(self._work.values())
        if may_refit and capabilities.refits_on_validation:
            self._work |= {(REFIT_SCOPE, *path): REFIT_SHARE * work for path, work in self._work.items()}
        self._total_work = sum(self._work.values()) + forecast_work
        self._fractions = dict.fromkeys(self._work, 0.0)
        # Members are fitted in several threads.
        self._lock = threading.Lock()

    @property
    def hooks(self) -> Hooks:
        """The job's hooks, extended to report to this tracker."""

        def on_epoch(scope: str, epoch: EpochRecord, epoch_count: int) -> None:
            self._record_scope(scope, epoch["epoch"] / epoch_count, "")
            self._hooks.on_epoch(scope, epoch, epoch_count)

        return replace(
            self._hooks, on_epoch=on_epoch, on_fit_end=lambda scope: self._record_scope(scope, 1.0, f"{scope} fitted")
        )

    def finish_fitting(self) -> None:
        """Count every fit as done, including those of members that were skipped or stopped early."""
        with self._lock:
            self._fractions = dict.fromkeys(self._work, 1.0)
            self._report_progress(f"{self._hooks.scope} forecasting".strip())

    def _record_scope(self, scope: str, fraction: float, status: str) -> None:
        """Record that `fraction` of the fit named by `scope` is done, with its nested members."""
        prefix = tuple(scope.removeprefix(self._hooks.scope).split())
        is_refit = prefix[:1] == (REFIT_SCOPE,)
        with self._lock:
            for path, previous_fraction in self._fractions.items():
                if (path[:1] == (REFIT_SCOPE,)) != is_refit:
                    # Once the refit has begun, the first fit is over.
                    self._fractions[path] = 1.0 if is_refit else previous_fraction
                elif path[: len(prefix)] == prefix:
                    self._fractions[path] = max(previous_fraction, min(fraction, 1.0))
            self._report_progress(status)

    def _report_progress(self, status: str) -> None:
        finished_work = sum(work * self._fractions[path] for path, work in self._work.items())
        self._hooks.on_progress(finished_work / self._total_work, status)


def _iter_fit_work(experiment: ResolvedExperiment, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    """Yield the scope and the relative work of each model without members."""
    for number, member in enumerate(experiment.members, 1):
        yield from _iter_fit_work(member, (*path, f"{number}-{member.model.type}"))
    if not experiment.members:
        is_network = get_model_entry(experiment.model).is_network
        yield path, NETWORK_WORK if is_network else TREE_WORK if experiment.capabilities.has_native_quantiles else 1.0
