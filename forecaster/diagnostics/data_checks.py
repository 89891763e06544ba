"""Checks of a dataset and of a forecast's inputs. Each problem becomes a notice."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from forecaster.config.capabilities import COVARIATE_KINDS
from forecaster.config.options import Auto
from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import Experiment
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.panel import Origins, Panel
from forecaster.diagnostics.alerts import summarize_export_alerts
from forecaster.errors import format_count, format_list
from forecaster.ingestion.dataset import Dataset
from forecaster.splitting.origins import match_origin_rule

MAX_VINTAGE_SAMPLE_CELLS = 100_000


def check_dataset(dataset: Dataset, experiment: Experiment) -> list[str]:
    """Check for constant targets, and for unused, leaking or unavailable covariates.

    Args:
        dataset: The loaded data.
        experiment: The config, which names the covariates and the model.
    Returns:
        The dataset's own notices, followed by one per problem.
    """
    panel = dataset.panel
    covariates = experiment.covariates
    notices = [*dataset.notices, *summarize_export_alerts(dataset.alerts)]
    minima, maxima = (extreme.reduceat(panel.targets, panel.offsets[:-1]) for extreme in (np.fmin, np.fmax))
    if len(constant_series := np.flatnonzero((minima == maxima).any(axis=1))):
        constant_ids = [panel.ids[index] for index in constant_series]
        series_suffix = (
            f" in {format_count(len(constant_ids), 'series')} ({format_list(constant_ids)})"
            if experiment.series
            else ""
        )
        notices.append(f"The target is constant{series_suffix}, so MASE is undefined there and left out.")
    configured_kinds = {kind for kind in COVARIATE_KINDS if getattr(covariates, kind)}
    used_kinds = configured_kinds & experiment.capabilities.covariates
    if ignored_kinds := sorted(configured_kinds - used_kinds):
        kinds = f"{' or '.join(ignored_kinds)} " if experiment.capabilities.covariates else ""
        notices.append(f"{experiment.model.type} uses no {kinds}covariates, so they are ignored.")
    training = dataset.experiment.training
    if isinstance(experiment.model, Auto) and (training.epochs or training.learning_rate or training.time_limit):
        notices.append(
            "auto trains no Keras network, so `training` is ignored. To limit its time, set model.time_limit."
        )
    if "future" in used_kinds:
        notices += _detect_target_leakage(panel, dataset.experiment)
        if observed := [name for name in dataset.experiment.covariates.future if name not in panel.vintage_covariates]:
            notices.append(
                f"Scores use the observed values of {format_list(observed)}. Where those must be forecast "
                "themselves, as weather must, real errors will be larger; covariates.issued shows how much."
            )
        notices += _check_vintage_coverage(panel, experiment)
    return notices


def _check_vintage_coverage(panel: Panel, experiment: Experiment) -> Iterator[str]:
    """Report covariates that often have no vintage, in the later half of the rows, which includes the scored rows."""
    if not panel.vintage_covariates:
        return
    origins = Origins.from_ranges(panel.observed_lengths // 2, panel.observed_lengths - experiment.max_lead)
    if experiment.split.origin_at:
        origins = origins[match_origin_rule(panel, origins, experiment.split.origin_at)]
    origins = origins.subsample(MAX_VINTAGE_SAMPLE_CELLS // experiment.max_lead + 1)
    for name in panel.vintage_covariates if len(origins) else ():
        values = get_future_covariate(panel, name, origins, experiment.max_lead)[:, experiment.gap :]
        if (missing_share := np.isnan(values).mean()) > 0.01:
            yield (
                f"For {missing_share:.0%} of the steps after recent origins, no {name} had been issued yet. "
                "Forecasts use the value at the origin there, and so score worse. "
                "Check the issue times and the horizons of the vintages."
            )


def _detect_target_leakage(panel: Panel, experiment: Experiment) -> Iterator[str]:
    """Report future covariates whose first differences, alone or in linear combination, match the target's."""
    names = [name for name in experiment.covariates.future if name not in panel.categories]
    rows = panel.get_flat_rows(
        Origins.from_ranges(
            np.ones_like(panel.observed_lengths), np.minimum(panel.observed_lengths, 200_000 // len(panel.ids) + 2)
        )
    )
    if not names:
        return
    covariate_changes = np.column_stack(
        [panel.covariates[name][rows] - panel.covariates[name][rows - 1] for name in names]
    )
    for target, values in zip(panel.target_names, panel.targets.T, strict=True):
        target_changes = values[rows] - values[rows - 1]
        is_complete = ~np.isnan(target_changes) & ~np.isnan(covariate_changes).any(axis=1)
        if is_complete.sum() < 10 + 3 * len(names) or not target_changes[is_complete].std():
            continue
        coefficients = np.linalg.lstsq(covariate_changes[is_complete], target_changes[is_complete])[0]
        if (
            np.std(target_changes[is_complete] - covariate_changes[is_complete] @ coefficients)
            < 0.1 * target_changes[is_complete].std()
        ):
            shares = (
                np.abs(coefficients) * covariate_changes[is_complete].std(axis=0) / target_changes[is_complete].std()
            )
            leaking_covariates = format_list([name for name, share in zip(names, shares, strict=True) if share > 0.05])
            yield (
                f"{leaking_covariates} probably leaks {target}: their changes are almost perfectly correlated. "
                "Unless it is truly known in advance, move it to covariates.past."
            )


def check_series_lengths(panel: Panel, n_steps: int) -> list[str]:
    """Return a notice that lists the series with fewer than `n_steps` observed rows, or an empty list."""
    short_ids = [name for name, length in zip(panel.ids, panel.observed_lengths, strict=True) if 0 < length < n_steps]
    if not short_ids:
        return []
    return [
        f"{format_count(len(short_ids), 'series')} shorter than n_steps ({n_steps}): {format_list(short_ids)}. "
        "Each is padded with its first season, or its first value, and forecast like the others."
    ]


def check_forecast_inputs(panel: Panel, origins: Origins, experiment: ResolvedExperiment) -> list[str]:
    """Check the input window before each of `origins`.

    Returns:
        Notices about mostly missing values, negative values under `transform: log`, and data that ends before
        `split.origin_at`.
    """
    step_count = min(experiment.n_steps, max(experiment.season, 12), 1000)
    starts = np.maximum(origins.rows - step_count, -1)
    window = panel.expose_borrowed_history().get_future_targets(
        replace(origins, rows=starts), np.arange(1, step_count + 1)
    )
    is_in_series = np.arange(step_count) < (origins.rows - starts)[:, None]
    notices = []
    if len(launches := origins.series[panel.observed_lengths[origins.series] == 0]):
        notices.append(
            f"No history for {format_list([panel.ids[index] for index in launches])}, so each is forecast from that of "
            "its predecessor or of a similar series. Quantiles leave out the uncertainty of that choice."
        )
    if len(
        sparse_origins := np.flatnonzero((np.isnan(window).all(axis=2) & is_in_series).sum(axis=1) > step_count / 2)
    ):
        series_suffix = (
            f" of {format_list([panel.ids[index] for index in origins.series[sparse_origins]])}"
            if experiment.series
            else ""
        )
        notices.append(f"Most of the latest values{series_suffix} are missing, and were filled with older ones.")
    if experiment.transform == "log" and (window[is_in_series] < 0).any():
        notices.append("Recent values are negative, which `transform: log` cannot follow. Train again without it.")
    if experiment.split.origin_at and len(
        late_origins := origins[origins.rows >= panel.observed_lengths[origins.series]]
    ):
        last_time, origin_time = (
            panel.format_time(late_origins.series[0], row)
            for row in (panel.observed_lengths[late_origins.series[0]] - 1, late_origins.rows[0])
        )
        notices.append(
            f"The rows stop at {last_time}, before origin_at. Those up to {origin_time} were filled from earlier ones."
        )
    return notices


def check_delivery_period(panel: Panel, origins: Origins, experiment: Experiment) -> list[str]:
    """Return a notice of the delivery period if the data extends past its origin: the user may expect the next one."""
    if not experiment.split.origin_at:
        return []
    past_origins = origins[origins.rows + 1 < panel.observed_lengths[origins.series]]
    if not len(past_origins):
        return []
    origin, start = (
        panel.format_time(past_origins.series[0], past_origins.rows[0] + lead) for lead in (0, experiment.gap + 1)
    )
    return [f"This period starts at {start}, from the origin {origin}. For another, use `predict --origin`."]
