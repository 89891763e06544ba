"""Opens the forecasts that `score` evaluates: files, DataFrames, and runs with their chains of updates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import pandas as pd

from forecaster.comparison.forecast_columns import MODEL_FORECAST_ROLE
from forecaster.config.sections import Read
from forecaster.errors import InputError, format_count
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.formats.dataframe import read_dataframe
from forecaster.ingestion.sources.files import FORMATS, is_available, read_table
from forecaster.runs.run import Run


@dataclass(frozen=True)
class ForecastSource:
    path: str
    tables: list[RawTable]
    """Ordered newest first."""
    run: Run | None = None
    """The newest run of the update chain; None for a file or DataFrame."""


def open_forecast_sources(
    forecasts: Sequence[str | pd.DataFrame], runs_dir: str | Path, notices: list[str]
) -> list[ForecastSource]:
    """Open each forecast as a source of raw tables.

    Args:
        forecasts: Run names, file paths and DataFrames.
        runs_dir: The directory in which run names are resolved.
        notices: Receives a message for each run that cannot be scored. Such a run is skipped.
    Returns:
        The runs, newest first, followed by the files and DataFrames.
    Raises:
        InputError: If a forecast does not exist or is empty, or no source can be scored.
    """
    runs = list[Run]()
    table_sources = list[ForecastSource]()
    errors = list[str]()
    for number, forecast in enumerate(forecasts, 1):
        if isinstance(forecast, pd.DataFrame):
            if forecast.empty:
                raise InputError(f"DataFrame {number} has no rows. Give one with forecasts.")
            table_sources.append(
                ForecastSource(name := f"DataFrame {number}", [read_dataframe(forecast, Read(), name)])
            )
            continue
        try:
            runs.append(Run.open(forecast, runs_dir))
        except InputError as error:
            if Run.is_run_directory(Path(forecast)):
                errors.append(str(error))
            elif is_available(forecast) or forecast.lower().endswith(tuple(FORMATS)):
                table_sources.append(ForecastSource(forecast, [read_table(forecast, Read())]))
            else:
                raise
    run_sources = []
    for chain in _group_update_chains(runs, notices):
        if tables := [table for run in chain if (table := _read_forecast_table(run))]:
            run_sources.append(ForecastSource(str(chain[0].path), tables, chain[0]))
        else:
            errors.append(
                f"{chain[0].path} has issued no forecast, since it lacks future covariates. "
                "Score a file from `forecast predict --future FILE --out FILE`."
            )
    if not run_sources and not table_sources:
        raise InputError(*(errors or ["There are no forecasts to score. Name a run or a file."]))
    notices += [f"Skipped: {message}" for message in errors]
    return run_sources + table_sources


def _group_update_chains(runs: list[Run], notices: list[str]) -> list[list[Run]]:
    """Group `runs` by update chain. An ancestor of another listed run joins its chain and is not a separate source."""
    chains = dict[Path, list[Run]]()
    covered_paths = set[Path]()
    for run in sorted(runs, key=lambda run: run.record.created, reverse=True):
        if run.path.resolve() not in covered_paths:
            chain = _load_update_chain(run, notices)
            covered_paths |= (chain_paths := {member.path.resolve() for member in chain})
            chains = {head: other_chain for head, other_chain in chains.items() if head not in chain_paths} | {
                run.path.resolve(): chain
            }
    notices += [
        f"{chain[0].path} stands for {format_count(len(chain), 'run')}, back to {chain[-1].path.name}."
        for chain in chains.values()
        if len(chain) > 1
    ]
    return list(chains.values())


def _load_update_chain(run: Run, notices: list[str]) -> list[Run]:
    """Return `run` and its ancestors, up to the first that is not an update."""
    chain = [run]
    visited_paths = {run.path.resolve()}
    while (child := chain[-1]).record.kind == "update":
        source = child.record.source or ""
        # The runs may have been moved together, even from a system with another path separator.
        parent_paths = [Path(source), child.path.resolve().parent / PureWindowsPath(source).name] if source else []
        parent = next(filter(Run.is_run_directory, parent_paths), None)
        reason = "is missing"
        if parent and parent.resolve() in visited_paths:
            reason = "leads back to it"
        elif parent:
            try:
                chain.append(Run.open(parent))
                visited_paths.add(parent.resolve())
                continue
            except InputError:
                reason = "is damaged or unfinished"
        notices.append(f"Forecasts before {child.path} are left out: its parent, {source or 'unnamed'}, {reason}.")
        break
    return chain


def _read_forecast_table(run: Run) -> RawTable | None:
    frame = run.read_table("forecast")
    experiment = run.experiment
    column_names = [
        "series",
        "target",
        "origin",
        "time",
        "forecast",
        *(f"q{level:g}" for level in experiment.quantiles),
    ]
    column_names += [MODEL_FORECAST_ROLE] if MODEL_FORECAST_ROLE in frame else []
    column_names += ["scenario"] if "scenario" in frame and "scenario" not in experiment.key_columns else []
    with run.translate_read_errors("forecast.csv"):
        return read_dataframe(frame[column_names], Read(), str(run.path)) if len(frame) else None
