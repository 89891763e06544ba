"""Rank runs, and test their differences for significance."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from forecaster.comparison.candidates import Candidate, CandidateGroup
from forecaster.comparison.leaderboard import Comparison
from forecaster.comparison.ranking import rank_candidates
from forecaster.comparison.stored_predictions import add_file_candidates, group_run_candidates, load_run_predictions
from forecaster.config.metrics import parse_ranking_metric
from forecaster.errors import InputError
from forecaster.files import validate_output_path
from forecaster.ingestion.sources.files import FORMATS
from forecaster.reporting.html.notebook import ComparisonFrame
from forecaster.reporting.writers.leaderboard_files import COMPARE_FORMATTERS, write_comparison
from forecaster.runs.run import Run
from forecaster.scoring.metrics import get_evaluation_split


def compare(
    runs: Iterable[str | os.PathLike[str]],
    *,
    metric: str | None = None,
    out: str | Path | None = None,
    force: bool = False,
    runs_dir: str | Path = "runs",
) -> pd.DataFrame:
    """Rank runs within groups that were scored on the same rows.

    Args:
        runs: Run directories, directories of runs, glob patterns, or forecast files of other tools.
        metric: The metric to rank by, or None for the default.
        out: A .csv, .json, .html, .md or .tex file to write the comparison to.
        force: Whether to overwrite an existing `out`.
        runs_dir: The directory in which run names are resolved.
    Returns:
        One row per run, best first within its group. `attrs["notices"]` lists the skipped paths.
    """
    return ComparisonFrame.from_comparison(make_comparison(runs, metric, runs_dir, out, force))


def make_comparison(
    paths: Iterable[str | os.PathLike[str]],
    metric: str | None,
    runs_dir: str | Path,
    out: str | Path | None,
    force: bool,
) -> Comparison:
    """Load and rank the candidates at `paths`, and write the result to `out` if it is set.

    Args:
        paths: The `runs` of `compare`. The other parameters are also those of `compare`.
    Returns:
        The ranked groups, largest first, with a notice for each skipped path.
    Raises:
        InputError: If no run has scores, or a forecast file matches no group.
    """
    output_path = validate_output_path(out, force, tuple(COMPARE_FORMATTERS)) if out else None
    metric = parse_ranking_metric(metric)
    notices = list[str]()
    expanded_paths = expand_run_paths(paths)
    forecast_files = [path for path in expanded_paths if path.lower().endswith(tuple(FORMATS)) and os.path.isfile(path)]
    groups = _load_run_groups([path for path in expanded_paths if path not in forecast_files], runs_dir, notices)
    for path in forecast_files:
        _add_forecast_file(path, groups, notices)
    comparison = Comparison([rank_candidates(group, metric) for group in groups], notices)
    write_comparison(comparison, output_path, COMPARE_FORMATTERS)
    return comparison


def _load_run_groups(paths: list[str], runs_dir: str | Path, notices: list[str]) -> list[CandidateGroup]:
    """Group the runs at `paths` by their scored rows, largest group first."""
    candidates_by_rows = defaultdict[tuple[str, str | None], list[Candidate]](list)
    labels_by_rows = {}
    for path in paths:
        try:
            run = Run.open(path, runs_dir)
            if not run.metrics[split := get_evaluation_split(run.metrics)]:
                notices.append(f"Skipped: {path} has no validation or test rows, so it has no scores.")
                continue
            candidate, labels_by_rows[split, run.record.scored_hash] = load_run_predictions(run)
            candidates_by_rows[split, run.record.scored_hash].append(candidate)
        except InputError as error:
            notices.append(f"Skipped: {error}")
    if not candidates_by_rows:
        raise InputError(*notices, "There is no finished run with scores to compare. Train one first.")
    groups = [group_run_candidates(candidates, labels_by_rows[key]) for key, candidates in candidates_by_rows.items()]
    return sorted(groups, key=lambda group: -len(group.candidates))


def expand_run_paths(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Expand directories of runs, and glob patterns that no shell has expanded. Duplicates are removed."""
    expanded_paths = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if "*" in path.name and not path.exists():
            expanded_paths += sorted(match for match in path.parent.glob(path.name) if not match.name.startswith("."))
        elif not Run.is_run_directory(path) and (run_directories := Run.list_run_directories(path)):
            expanded_paths += run_directories
        else:
            expanded_paths.append(path)
    return list({os.path.abspath(path): str(path) for path in expanded_paths}.values())


def _add_forecast_file(path: str, groups: list[CandidateGroup], notices: list[str]) -> None:
    """Add the forecast file at `path` to the first of `groups` whose rows it matches."""
    errors = []
    for index, group in enumerate(groups):
        try:
            groups[index] = add_file_candidates(group, path, notices)
            return
        except InputError as error:
            errors.append(error)
    if table_errors := [error for error in errors if error.code != "not_forecast_table"]:
        raise table_errors[0]
    notices.append(f"Skipped: {path} is neither a run nor a table with the columns time and forecast.")
