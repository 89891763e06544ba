"""Loads the candidates of `compare`: the test predictions of runs, and other tools' forecasts of the same rows."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from forecaster.comparison.actuals import Actuals
from forecaster.comparison.candidate_sources import ForecastSource
from forecaster.comparison.candidates import (
    Baseline,
    Candidate,
    CandidateGroup,
    build_table_candidates,
    get_run_settings,
)
from forecaster.comparison.forecast_tables import ROW_KEY_COLUMNS, parse_forecast_source
from forecaster.comparison.row_alignment import build_row_labels, format_key_labels, match_origins
from forecaster.config.metrics import Objective
from forecaster.config.sections import Read
from forecaster.core.labels import find_categorical_indices
from forecaster.errors import InputError
from forecaster.ingestion.sources.files import read_table
from forecaster.runs.run import Run
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import get_evaluation_split


def load_run_predictions(run: Run) -> tuple[Candidate, pd.DataFrame]:
    """Load the predictions of a run's evaluation split.

    Args:
        run: A finished run with test or validation scores.
    Returns:
        The candidate, and the `ROW_KEY_COLUMNS` of its rows as categoricals.
    """
    experiment = run.experiment
    predictions = run.read_predictions(get_evaluation_split(run.metrics))
    ids, scale = run.metric_scales
    with run.translate_read_errors(run.get_table_path("predictions").name):
        series = find_categorical_indices(ids, predictions["series"])
        target = find_categorical_indices(experiment.target, predictions["target"])
        step = predictions["step"].to_numpy(int)
        actual = predictions["actual"].to_numpy(float)
        points = predictions["forecast"].to_numpy(float)
        quantile_columns = [f"q{level:g}" for level in experiment.quantiles]
        quantiles = predictions[quantile_columns].to_numpy(float) if quantile_columns else None
    rows = ScoredRows(
        series, target, step, actual, points, scale, experiment.target, tuple(experiment.quantiles), quantiles
    )
    settings = get_run_settings(run)
    shared_settings = {key: value for key, value in settings.items() if key != "seed"}
    seed_key = repr(shared_settings) + run.record.data_hash + run.record.code_hash
    return Candidate(str(run.path), run, rows, settings, seed_key), predictions[ROW_KEY_COLUMNS]


def group_run_candidates(candidates: list[Candidate], key_labels: pd.DataFrame) -> CandidateGroup:
    """Give runs that were scored on the same rows one metric scale and one set of baselines.

    Args:
        candidates: Results of `load_run_predictions` whose runs have the same `scored_hash`.
        key_labels: The row keys of any of them.
    Returns:
        The group, with the baseline scores that one of the runs stored.
    """
    # Runs may differ in `season`, so all use the metric scale of the most common one; the shortest breaks a tie.
    season_counts = Counter(candidate.settings["season"] for candidate in candidates)
    season = min(season_counts, key=lambda season: (-season_counts[season], season))
    same_season = [candidate for candidate in candidates if candidate.settings["season"] == season]
    # Runs of format 1 lack RMSSE's scale.
    reference = max(same_season, key=lambda candidate: bool(np.isfinite(candidate.rows.scale[1]).any()))
    run = reference.run
    assert run
    # MASE favours a median even if its sum is biased low, so if any run forecasts the mean, all are scored as means.
    has_mean = any(candidate.settings.get("point") == "mean" for candidate in candidates)
    split = get_evaluation_split(run.metrics)
    levels = run.panel.levels if run.experiment.hierarchy else []
    return CandidateGroup(
        [replace(candidate, rows=replace(candidate.rows, scale=reference.rows.scale)) for candidate in candidates],
        build_row_labels(key_labels.reset_index(drop=True), reference.rows, levels),
        [Baseline(name, scores[split]) for name, scores in run.metrics["baselines"].items()],
        Objective("mean" if has_mean else "median"),
        split,
    )


def add_file_candidates(group: CandidateGroup, path: str, notices: list[str]) -> CandidateGroup:
    """Add another tool's forecasts of the rows of `group`.

    Args:
        group: A result of `group_run_candidates`.
        path: The forecast table.
        notices: Receives messages about how the table was read, if it matches `group`.
    Returns:
        A copy of `group` with the candidates of the table.
    Raises:
        InputError: If the table is invalid or ambiguous, or a row of `group` has no forecast.
    """
    reference = group.candidates[0]
    run = reference.run
    assert run
    table_notices = list[str]()
    actuals = Actuals(str(run.path), run.panel, run.experiment, run.experiment.target)
    frame = parse_forecast_source(ForecastSource(path, [read_table(path, Read())]), actuals, table_notices)
    # Both sides are keyed by the category codes of the group's labels, and -1 marks a row that is not scored.
    scored_keys = pd.DataFrame({name: group.row_labels[name].cat.codes for name in ROW_KEY_COLUMNS})
    for name, labels in format_key_labels(frame, run.panel).items():
        frame[name] = find_categorical_indices(group.row_labels[name].cat.categories.tolist(), labels)
    if "origin" not in frame:
        frame = match_origins(frame, scored_keys, path)
    frame = scored_keys.merge(frame, how="left", on=ROW_KEY_COLUMNS)
    if (is_missing := frame["forecast"].isna()).any():
        example = group.row_labels[ROW_KEY_COLUMNS].iloc[is_missing.argmax()]
        raise InputError(
            f"{path} has no forecast for {is_missing.sum():,} of the {len(frame):,} scored rows, "
            f"such as {', '.join(f'{name} {label}' for name, label in example.items())}. Add them."
        )
    # Quantile metrics are comparable only at the same levels.
    quantile_columns = frame.filter(regex=r"^q\d").columns
    frame = frame.drop(columns=quantile_columns.difference([f"q{level:g}" for level in reference.rows.levels]))
    template = Candidate(path, None, reference.rows, {"model.type": Path(path).stem})
    notices += table_notices
    return replace(group, candidates=group.candidates + build_table_candidates(template, frame, notices))
