"""Hyperparameter search: proposes trials with Optuna, runs them, and records their results."""

import json
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.config.sections import Range
from forecaster.errors import ForecasterError, InputError
from forecaster.ingestion.dataset import load_dataset
from forecaster.jobs.executor import JobExecutor, JobResultOrError
from forecaster.jobs.job import Job, TrialPrunedError
from forecaster.jobs.planning import Plan
from forecaster.jobs.progress import ProgressListener
from forecaster.jobs.search_spaces import SearchSpace, apply_trial_parameters, resolve_search_space
from forecaster.models.base import Hooks
from forecaster.runs.run import Run
from forecaster.scoring.metrics import compute_scores
from forecaster.scoring.tables import build_scored_rows

DEFAULT_TRIAL_COUNT = 20
RANDOM_TRIAL_COUNT = 8
MIN_CURVES_FOR_PRUNING = 4
# Trials that differ in these settings have losses in different units.
LOSS_SCALE_SETTINGS = (
    "scaling",
    "transform",
    "quantiles",
    "strategy",
    "model",
    "model.type",
    "training",
    "training.loss",
)


@dataclass
class Trial:
    sampled_values: dict[str, float]
    """Optuna's value for each setting: a number from a range, or an index into a list."""
    state: str = "waiting"
    value: float | None = None
    loss_curve: list[float] = field(default_factory=list)
    """The best validation loss so far, by epoch."""
    seconds: float = 0.0
    note: str = ""

    def to_state(self) -> dict[str, Any]:
        result_fields = {"state": self.state, "value": self.value, "curve": self.loss_curve, "seconds": self.seconds}
        return {"draw": self.sampled_values, **result_fields, "note": self.note}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Trial:
        return Trial(*(state[key] for key in ("draw", "state", "value", "curve", "seconds", "note")))


class HyperparameterSearch:
    """Runs trials in rounds that depend only on earlier rounds, so neither an interruption nor --jobs changes them."""

    def __init__(self, plan: Plan, run: Run, listener: ProgressListener) -> None:
        self.plan = plan
        self.run = run
        self.listener = listener
        self.settings = plan.experiment.tune
        self.space = resolve_search_space(plan)
        self.error_scale = plan.error_scale
        self.metric = (
            self.settings.metric or plan.experiment.objective.metrics[-1 if np.isnan(self.error_scale[0]).all() else 0]
        )
        checkpoint = run.read_checkpoint("search") or {"trials": [], "seconds": 0.0}
        self.trials = [Trial.from_state(trial) for trial in checkpoint["trials"]]
        if any(trial.sampled_values.keys() != self.space.keys() for trial in self.trials):
            listener.on_note("The default space has changed since this search began, so its trials are rerun.")
            self.trials = []
        self.start_time = time.monotonic() - checkpoint["seconds"]
        self.datasets = {_make_dataset_cache_key(plan.experiment): plan.dataset}

    def run_trials(self, execute_jobs: JobExecutor) -> None:
        """Run rounds until the trial count or the time limit is reached, or the initial trials have all failed."""
        round_size = self.settings.parallel
        time_limit = self.settings.time_limit
        trial_count = self.settings.trials or (10**6 if time_limit else DEFAULT_TRIAL_COUNT)
        if all(isinstance(values, list) for values in self.space.values()):
            trial_count = min(trial_count, int(np.prod([float(len(values)) for values in self.space.values()])))  # type: ignore[arg-type]
        for round_start in range(0, trial_count, round_size):
            if round_start == len(self.trials):
                self.trials += self._propose_trials(min(round_size, trial_count - round_start))
            thresholds = self._compute_pruning_thresholds(self.trials[:round_start])
            pending_trials = []
            job_batch = []
            for trial_number, trial in enumerate(self.trials[round_start : round_start + round_size], round_start + 1):
                try:
                    if trial.state == "waiting":
                        plan = self.make_trial_plan(trial)
                        job_batch.append(
                            (
                                Job(plan.resolved, plan.panel, plan.fold, ("val",), thresholds),
                                Hooks(self.listener.on_epoch, scope=f"trial {trial_number}"),
                            )
                        )
                        pending_trials.append((trial_number, trial))
                except InputError as error:
                    self._record_trial(trial_number, trial, error, 0)
            results = execute_jobs(job_batch)
            for trial_number, trial in pending_trials:
                if (
                    time_limit
                    and time.monotonic() - self.start_time > time_limit
                    and any(trial.value is not None for trial in self.trials)
                ):
                    return
                trial_start_time = time.monotonic()
                self._record_trial(trial_number, trial, next(results), time.monotonic() - trial_start_time)
            if len(self.trials) >= DEFAULT_TRIAL_COUNT and all(trial.state == "failed" for trial in self.trials):
                return

    def get_parameters(self, trial: Trial) -> dict[str, Any]:
        return {
            path: values[int(trial.sampled_values[path])] if isinstance(values, list) else trial.sampled_values[path]
            for path, values in self.space.items()
        }

    def make_trial_plan(self, trial: Trial) -> Plan:
        experiment = apply_trial_parameters(self.plan, self.get_parameters(trial))
        if (cache_key := _make_dataset_cache_key(experiment)) not in self.datasets:
            self.datasets[cache_key] = load_dataset(experiment, self.plan.data)
        dataset = self.datasets[cache_key]
        covariates = experiment.covariates.copy_with_changes(categorical=dataset.experiment.covariates.categorical)
        return replace(self.plan, dataset=dataset, experiment=experiment.copy_with_changes(covariates=covariates))

    def _propose_trials(self, trial_count: int) -> list[Trial]:
        """Sample `trial_count` trials with TPE. List-valued settings of a duplicate are resampled at random."""
        import optuna
        from optuna.trial import TrialState, create_trial

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = (self.plan.experiment.seed * 1_000_003 + len(self.trials)) % 2**32
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIAL_COUNT, seed=seed))
        distributions = _build_distributions(self.space)
        # A pruned or failed trial counts as the worst so far, which steers the search away from it.
        worst_value = max((trial.value for trial in self.trials if trial.value is not None), default=0.0)
        for trial in self.trials:
            value = worst_value if trial.value is None else trial.value
            study.add_trial(
                create_trial(
                    state=TrialState.COMPLETE, params=trial.sampled_values, distributions=distributions, value=value
                )
            )
        samples = [trial.sampled_values for trial in self.trials]
        generator = np.random.default_rng(seed)
        for _ in range(trial_count):
            sample = study.ask(distributions).params
            for _ in range(1000):
                if sample not in samples:
                    break
                sample = sample | {
                    path: int(generator.integers(len(values)))
                    for path, values in self.space.items()
                    if isinstance(values, list)
                }
            samples.append(sample)
        return [Trial(sample) for sample in samples[len(self.trials) :]]

    def _compute_pruning_thresholds(self, earlier_trials: list[Trial]) -> tuple[float, ...]:
        """Return the per-epoch median of the loss curves of `earlier_trials`, or () if pruning does not apply."""
        curves = [trial.loss_curve for trial in earlier_trials if trial.loss_curve]
        if not self.settings.prune or len(curves) < MIN_CURVES_FOR_PRUNING or self.space.keys() & LOSS_SCALE_SETTINGS:
            return ()
        max_epochs = max(map(len, curves))
        return tuple(
            np.median([np.pad(curve, (0, max_epochs - len(curve)), "edge") for curve in curves], axis=0).tolist()
        )

    def _record_trial(self, trial_number: int, trial: Trial, result: JobResultOrError, seconds: float) -> None:
        trial.seconds = round(seconds, 3)
        if isinstance(result, ForecasterError):
            trial.state = "pruned" if isinstance(result, TrialPrunedError) else "failed"
            trial.note = " ".join(str(result).split())
        else:
            trial.value = compute_scores(
                build_scored_rows(result.split_forecasts["val"], result.experiment, self.error_scale), details=False
            ).get(self.metric)
            trial.state = "failed" if trial.value is None else "complete"
            trial.note = f"{self.metric} is undefined; set tune.metric." if trial.value is None else ""
            losses = [
                epoch["val_loss"] for epoch in result.history if "member" not in epoch and epoch["val_loss"] is not None
            ]
            trial.loss_curve = np.minimum.accumulate(losses).tolist() if losses else []
        self.run.write_checkpoint(
            "search", {"trials": list(map(Trial.to_state, self.trials)), "seconds": time.monotonic() - self.start_time}
        )
        self.run.write_table("trials", self._build_trials_table())
        result_text = (
            f"{trial.state}: {trial.note}" if trial.value is None else f"val {self.metric.upper()} {trial.value:.4g}"
        )
        parameter_text = ", ".join(
            f"{path} {value:.3g}" if isinstance(value, float) else f"{path} {value}"
            for path, value in self.get_parameters(trial).items()
        )
        self.listener.on_note(f"Trial {trial_number} ({parameter_text}): {result_text}")

    def _build_trials_table(self) -> pd.DataFrame:
        def format_cell(value: object) -> object:
            return json.dumps(value) if isinstance(value, list | dict) else value

        return pd.DataFrame(
            {"trial": trial_number, "state": trial.state, "value": np.nan if trial.value is None else trial.value}
            | {path: format_cell(value) for path, value in self.get_parameters(trial).items()}
            | {"seconds": trial.seconds, "note": trial.note}
            for trial_number, trial in enumerate(self.trials, 1)
            if trial.state != "waiting"
        )


def _make_dataset_cache_key(experiment: Experiment) -> str:
    return repr(experiment.covariates.model_dump(include={"past", "future", "static"}))


def _build_distributions(space: SearchSpace) -> dict[str, Any]:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def build_distribution(values: Range | list[Any]) -> Any:
        if isinstance(values, list):
            return CategoricalDistribution(list(range(len(values))))
        if values.integer:
            return IntDistribution(round(values.low), round(values.high), values.log)
        return FloatDistribution(values.low, values.high, values.log)

    return {path: build_distribution(values) for path, values in space.items()}
