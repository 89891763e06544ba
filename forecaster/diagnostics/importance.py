"""Permutation importance of a run's inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from forecaster.config.merge_options import MergeOptions
from forecaster.config.schema import Experiment
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.forecast import SplitForecast
from forecaster.core.panel import Panel
from forecaster.errors import InputError
from forecaster.ingestion.dataset import load_stored_dataset
from forecaster.ingestion.sources.files import DataLike
from forecaster.pipeline.model_loading import load_full_history, load_predictor
from forecaster.runs.run import Run
from forecaster.scoring.metrics import compute_scores, get_evaluation_split
from forecaster.scoring.tables import build_scored_rows
from forecaster.splitting.origins import select_scored_origins
from forecaster.splitting.split import make_fold, make_rolling_folds

PERMUTATION_COUNT = 3
MAX_IMPORTANCE_ORIGINS = 2000


def compute_permutation_importance(run: Run, data: DataLike | None) -> pd.DataFrame:
    """Measure the increase in error on the scored rows when one input's values are permuted.

    Args:
        run: A finished run with validation or test rows.
        data: The full dataset. Needed only if the run stores just its recent rows.
    Returns:
        One row per input, most important first, with the columns input, importance (the mean increase),
        spread (its standard deviation) and metric.
    """
    split = get_evaluation_split(run.metrics)
    if not run.metrics[split]:
        raise InputError(f"{run.path} has no validation or test rows to measure importance on. Use a run that has.")
    dataset = load_stored_dataset(run) if run.record.holds_all_rows else load_full_history(run, data, MergeOptions())
    panel = dataset.model_panel
    if panel.ids != run.metric_scales[0]:
        raise InputError("The data has other series than the run was scored on. Pass the same data with --data.")
    predictor = load_predictor(run)
    fold, experiment = make_fold(panel, predictor.experiment)
    if run.record.kind == "backtest":
        # Only these rows are out of sample for the stored model.
        folds = make_rolling_folds(panel, fold, experiment)
        fold = folds[-1] if experiment.backtest.refit else replace(folds[0], test_end=panel.observed_lengths)
    origins = select_scored_origins(panel, fold, split, experiment).subsample(
        min(MAX_IMPORTANCE_ORIGINS, 4 * predictor.model.max_origins)
    )
    if not len(origins):
        raise InputError(f"The last fold of {run.path} has no origins to measure importance on. Raise backtest.size.")
    metric = experiment.objective.select_primary_metric(run.metrics[split])

    scored_panel = mask_censored_targets(panel, experiment.censored)

    def compute_error(input_panel: Panel) -> float:
        split_forecast = SplitForecast.from_panel(
            scored_panel, origins, predictor.predict(input_panel, origins), experiment.gap, fold.get_bounds(split)[1]
        )
        return float(
            compute_scores(build_scored_rows(split_forecast, experiment, run.metric_scales[1]), details=False)[metric]
        )

    reference_error = compute_error(panel)
    rng = np.random.default_rng(experiment.seed)
    error_increases = [
        (name, compute_error(permuted_panel) - reference_error)
        for _ in range(PERMUTATION_COUNT)
        for name, permuted_panel in _iter_permuted_panels(panel, experiment, rng)
    ]
    table = (
        pd.DataFrame(error_increases, columns=["input", "rise"])
        .groupby("input")["rise"]
        .agg(importance="mean", spread="std")
    )
    return table.sort_values("importance", ascending=False).reset_index().assign(metric=metric)


def _iter_permuted_panels(
    panel: Panel, experiment: Experiment, rng: np.random.Generator
) -> Iterator[tuple[str, Panel]]:
    """Yield each input's name, and a copy of `panel` in which that input is permuted."""
    # Permute within each series, so that values keep their scale.
    order = np.lexsort((rng.random(len(panel.targets)), panel.repeat_per_row(np.arange(len(panel.ids)))))
    for index, name in enumerate(panel.target_names):
        targets = panel.targets.copy()
        targets[:, index] = targets[order, index]
        yield f"{name} (its past)", replace(panel, targets=targets)
    if not experiment.capabilities.covariates:
        return
    for name, values in panel.covariates.items():
        if name not in experiment.flag_columns:
            yield name, panel.with_covariate(name, values[order])
    for name, values in panel.static.items():
        yield name, replace(panel, static=panel.static | {name: rng.permutation(values)})
    if experiment.covariates.calendar or experiment.covariates.holidays:
        yield (
            "(calendar)",
            replace(panel, start_positions=panel.start_positions - rng.integers(1, panel.observed_lengths + 1)),
        )
