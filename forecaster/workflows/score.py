"""Score published forecasts against actual values."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from forecaster.comparison.actuals import read_actuals
from forecaster.comparison.candidate_sources import open_forecast_sources
from forecaster.comparison.issued_forecasts import group_issued_forecasts
from forecaster.comparison.leaderboard import Comparison
from forecaster.comparison.ranking import rank_candidates
from forecaster.comparison.row_alignment import align_forecasts
from forecaster.config.merge_options import MergeOptions
from forecaster.config.metrics import parse_ranking_metric
from forecaster.files import validate_output_path
from forecaster.ingestion.sources.files import DataLike
from forecaster.reporting.tables.leaderboard_documents import build_score_frame, describe_overrides
from forecaster.reporting.writers.leaderboard_files import SCORE_FORMATTERS, write_comparison
from forecaster.workflows.compare import expand_run_paths

ColumnSelection = str | Sequence[str] | None


def score(
    forecasts: DataLike | Iterable[DataLike],
    data: DataLike,
    *,
    metric: str | None = None,
    target: ColumnSelection = None,
    series: ColumnSelection = None,
    time: ColumnSelection = None,
    out: str | Path | None = None,
    force: bool = False,
    runs_dir: str | Path = "runs",
    accept: bool = False,
    merge: str | None = None,
    as_of: object = None,
    origin: object = None,
) -> pd.DataFrame:
    """Score forecasts and baselines against actual values.

    Args:
        forecasts: Runs, forecast files or DataFrames.
        data: The actual values.
        metric: The metric to rank by, or None for the default.
        target: The target columns of `data`, if no run names them.
        series: The id columns of `data`, if no run names them.
        time: The time columns of `data`, if no run names them.
        out: A .csv, .md, .json or .html file to write the scores to.
        force: Whether to overwrite an existing `out`.
        runs_dir: The directory in which run names are resolved.
        merge: "upsert", "append" or "replace_range", for these rows. Default: the run's `merge` setting.
        as_of: The last time that the new rows cover. Default: their latest.
        accept: Whether to accept new rows that look like an error of the export.
        origin: The last time whose value was known, for the tables that have no origin column.
    Returns:
        One row per forecast, best first, and per baseline; then their rows `by` step, series, origin and target.
        `attrs["notices"]` lists what was excluded, and `attrs["overrides"]` the value that overrides added.
    """
    comparison = score_forecasts(
        forecasts,
        data,
        metric,
        {"target": target, "series": series, "time": time},
        runs_dir,
        out,
        force,
        MergeOptions(merge, as_of, accept),
        origin,
    )
    (leaderboard,) = comparison.leaderboards
    frame = build_score_frame(comparison)
    frame.attrs["overrides"] = describe_overrides(leaderboard)
    frame.attrs.update(notices=comparison.notices, metric=leaderboard.metric, rows=len(leaderboard.row_labels))
    return frame


def score_forecasts(
    forecasts: DataLike | Iterable[DataLike],
    data: DataLike,
    metric: str | None,
    columns: dict[str, ColumnSelection],
    runs_dir: str | Path,
    out: str | Path | None,
    force: bool,
    options: MergeOptions,
    origin: object = None,
) -> Comparison:
    """Align and score `forecasts`, and write the result to `out` if it is set.

    Args:
        columns: The `target`, `series` and `time` of `score`, by name. The other parameters are those of `score`.
    Returns:
        One leaderboard, with notices.
    """
    output_path = validate_output_path(out, force, tuple(SCORE_FORMATTERS)) if out else None
    metric = parse_ranking_metric(metric)
    requested_columns = {
        role: [name for name in ([names] if isinstance(names, str) else names) if name]
        for role, names in columns.items()
        if names is not None
    }
    notices: list[str] = []
    sources = open_forecast_sources(_expand_forecast_inputs(forecasts), runs_dir, notices)
    actuals = read_actuals(data, sources, requested_columns, options, notices)
    aligned_forecasts = align_forecasts(sources, actuals, None if origin is None else str(origin), notices)
    leaderboard = rank_candidates(group_issued_forecasts(aligned_forecasts, actuals, notices), metric)
    comparison = Comparison([leaderboard], list(dict.fromkeys(notices)))
    write_comparison(comparison, output_path, SCORE_FORMATTERS)
    return comparison


def _expand_forecast_inputs(forecasts: DataLike | Iterable[DataLike]) -> list[str | pd.DataFrame]:
    """Return the DataFrames in `forecasts`, followed by its expanded paths."""
    inputs = [forecasts] if isinstance(forecasts, str | os.PathLike | pd.DataFrame) else list(forecasts)
    frames = [item for item in inputs if isinstance(item, pd.DataFrame)]
    return [*frames, *expand_run_paths([item for item in inputs if not isinstance(item, pd.DataFrame)])]
