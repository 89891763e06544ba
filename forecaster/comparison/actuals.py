"""Loads actual values, using a run's config or, without a run, settings inferred from the columns."""

from dataclasses import dataclass, replace
from typing import Any

from forecaster.comparison.candidate_sources import ForecastSource
from forecaster.comparison.forecast_columns import ACTUAL_COLUMN_NAMES, COLUMN_NAMES_BY_ROLE, infer_forecast_columns
from forecaster.config.load import validate_settings
from forecaster.config.merge_options import MergeOptions
from forecaster.config.schema import Experiment
from forecaster.config.sections import Covariates, Read
from forecaster.core.annotations import Annotations
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.panel import Panel
from forecaster.errors import InputError, format_list
from forecaster.ingestion.annotations.model_panel import apply_exclusions
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.numbers import is_numeric_column
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.dataset import Dataset, load_dataset, load_stored_dataset
from forecaster.ingestion.incremental import merge_new_rows
from forecaster.ingestion.inference import column_roles
from forecaster.ingestion.inference.wide_layout import propose_wide_settings
from forecaster.ingestion.sources.files import DataLike, read_table
from forecaster.ingestion.timestamps.time_columns import list_time_candidates
from forecaster.runs.run import Run
from forecaster.storage import unescape_formula

CONFIG_REMEDY = "To read it by a config, name a run among the forecasts."


@dataclass(frozen=True)
class Actuals:
    source_name: str
    panel: Panel
    experiment: Experiment
    target_labels: list[str]
    """The label that the forecasts use for each target of `panel`."""


def read_actuals(
    data: DataLike,
    sources: list[ForecastSource],
    requested_columns: dict[str, list[str]],
    options: MergeOptions,
    notices: list[str],
) -> Actuals:
    """Load the actual values that the forecasts are scored against.

    Args:
        data: The file or DataFrame with the actual values.
        sources: The forecasts. If any is a run, the config of the newest run is used to parse `data`.
        requested_columns: The columns given by the user, by role ("target", "series" or "time").
        options: How `data` is validated, and merged with the rows of a run.
        notices: Receives messages about how `data` was read.
    Returns:
        The actual values as a panel, with the config that was used.
    Raises:
        InputError: If `requested_columns` is combined with a run, the runs differ in frequency, or `data` is invalid.
    """
    runs = [source.run for source in sources if source.run]
    if not runs:
        return _read_with_inferred_settings(
            data, [table for source in sources for table in source.tables], requested_columns, options, notices
        )
    newest_run = max(runs, key=lambda run: run.record.created)
    if requested_columns:
        flags = " and ".join(f"--{role}" for role in requested_columns)
        raise InputError(f"The data is read by the config of {newest_run.path}, which names its columns. Drop {flags}.")
    for run in runs:
        if run.experiment.frequency != newest_run.experiment.frequency:
            raise InputError(
                f"{run.path} has the frequency {run.experiment.frequency}, and {newest_run.path} has "
                f"{newest_run.experiment.frequency}. Score them one at a time."
            )
    return _read_with_run_config(data, newest_run, options, notices)


def _read_with_run_config(data: DataLike, run: Run, options: MergeOptions, notices: list[str]) -> Actuals:
    # Only targets are scored, so `data` need not contain the covariates.
    experiment = run.experiment.copy_with_changes(covariates=Covariates())
    flags = {name: run.panel.covariates[name] for name in experiment.flag_columns}
    stored_panel = replace(run.panel, covariates=flags, static={}, categories={})
    stored_panel = stored_panel.select_series(stored_panel.observed_lengths > 0)
    stored = load_stored_dataset(run)
    schema = replace(stored.schema, annotations=Annotations(stored.schema.annotations.exclusions))
    stored = replace(stored, panel=stored_panel.slice_rows(0, stored_panel.observed_lengths), schema=schema)
    merged = merge_new_rows(stored.with_experiment(experiment), data, options)
    source_name = merged.source_name
    notices += merged.notices
    if not run.record.holds_all_rows:
        notices.append(
            f"{run.path} keeps only recent rows, so MASE and RMSSE are scaled on those and on {source_name}."
        )
    if experiment.censored:
        notices.append(f"The steps that {experiment.censored} flags are not scored.")
    panel = apply_exclusions(merged.panel, schema.annotations.exclusions, experiment)
    panel = mask_censored_targets(panel, experiment.censored)
    return Actuals(source_name, panel, experiment, panel.target_names)


def _read_with_inferred_settings(
    data: DataLike,
    forecast_tables: list[RawTable],
    requested_columns: dict[str, list[str]],
    options: MergeOptions,
    notices: list[str],
) -> Actuals:
    table = read_table(data, Read(), requested_columns.get("target", []))
    target_labels = _collect_labels(forecast_tables, "target")
    wide_settings = propose_wide_settings(
        table, next(iter(requested_columns.get("target") or target_labels), None), requested_columns.get("series")
    )
    settings = wide_settings or _infer_long_settings(table, forecast_tables, requested_columns)
    dataset = _load_actuals_dataset(data, settings | {"accept": options.accept, "as_of": options.as_of}, notices)
    experiment = dataset.experiment
    columns_by_role = {"values": experiment.target, "times": experiment.time, "series": experiment.series}
    description = "; ".join(f"{role} from {format_list(names)}" for role, names in columns_by_role.items() if names)
    notices += [
        f"Read {dataset.source_name}: {description}. --target, --time and --series change that.",
        *dataset.notices,
    ]
    is_renamed = len(target_labels) == len(experiment.target) == 1
    return Actuals(dataset.source_name, dataset.panel, experiment, target_labels if is_renamed else experiment.target)


def _load_actuals_dataset(data: DataLike, settings: dict[str, Any], notices: list[str]) -> Dataset:
    experiment = validate_settings(settings | {"model": "naive"})
    try:
        return load_dataset(experiment, data)
    except InputError as error:
        if error.code == "duplicate_time":
            remedy = (
                "If the rows are of several series, name their id columns with --series. "
                "If they are to be summed, name a run among the forecasts, and its config does that."
            )
            raise InputError(*error.problems, code=error.code, location=error.location, remedy=remedy) from None
        if error.code != "ambiguous_absent":
            raise error.with_problems(*error.args, CONFIG_REMEDY) from None
    dataset = load_dataset(experiment.copy_with_changes(absent="missing"), data)
    notices.append(f"Many steps have no row in {dataset.source_name}. They count as unknown, not as 0. {CONFIG_REMEDY}")
    return dataset


def _infer_long_settings(
    table: RawTable, forecast_tables: list[RawTable], requested_columns: dict[str, list[str]]
) -> dict[str, Any]:
    resolved_names = table.resolve_columns({f"--{role}": names for role, names in requested_columns.items()})
    explicit_columns = {role: [resolved_names[name] for name in names] for role, names in requested_columns.items()}
    target_columns = explicit_columns.get("target") or [
        name for label in _collect_labels(forecast_tables, "target") for name in table.match_columns(label)[:1]
    ]
    time_columns = explicit_columns.get("time") or _infer_time_columns(
        table, forecast_tables, {*resolved_names.values(), *target_columns}
    )
    other_columns = [
        name
        for name in table.column_names
        if name not in (*time_columns, *target_columns) and len(column_roles.sample_filled_cells(table, name))
    ]
    numeric_columns = [name for name in other_columns if is_numeric_column(table, name)]
    id_columns = (
        explicit_columns["series"]
        if "series" in explicit_columns
        else _infer_id_columns(table, forecast_tables, time_columns, other_columns, numeric_columns)
    )
    value_columns = column_roles.rank_targets(table, numeric_columns, id_columns)
    value_columns = value_columns or [name for name in numeric_columns if name not in id_columns]
    target_columns = target_columns or [_infer_target_column(table, forecast_tables, value_columns)]
    return {"target": target_columns, "time": time_columns or False, "series": id_columns}


def _infer_time_columns(table: RawTable, forecast_tables: list[RawTable], excluded_columns: set[str]) -> list[str]:
    candidates = list_time_candidates(table, excluded_columns)
    if len(candidates) == 1:
        return candidates[0]
    if (
        len(
            matches := [
                names
                for names in candidates
                if normalize_name(names[0]) in _collect_column_names(forecast_tables, "time")
            ]
        )
        == 1
    ):
        return matches[0]
    if candidates:
        candidate_names = format_list([names[0] for names in candidates])
        raise InputError(f"{table.source_name} has several columns of times: {candidate_names}. Name one with --time.")
    if all(_has_numeric_times(forecast_table) for forecast_table in forecast_tables):
        return []
    raise InputError(
        f"{table.source_name} has no column that looks like times. Name it with --time. {_describe_columns(table)}"
    )


def _has_numeric_times(forecast_table: RawTable) -> bool:
    name = infer_forecast_columns(forecast_table).get("time")
    return name is not None and is_numeric_column(forecast_table, name)


def _infer_id_columns(
    table: RawTable,
    forecast_tables: list[RawTable],
    time_columns: list[str],
    other_columns: list[str],
    numeric_columns: list[str],
) -> list[str]:
    """Find the column with the forecasts' series ids, or else infer the id columns from `table` alone.

    A numeric column can match numeric ids by chance, so its name must match too.
    """
    forecast_ids = {*_collect_labels(forecast_tables, "series")}
    id_column_names = {*COLUMN_NAMES_BY_ROLE["series"], *_collect_column_names(forecast_tables, "series")}
    matches = [
        name
        for name in other_columns
        if (
            name not in numeric_columns
            or (normalize_name(name) in id_column_names and not column_roles.is_counter(table, name))
        )
        and not forecast_ids.isdisjoint(table.get_text_column(name).texts.to_pylist())
    ]
    return (
        matches
        if len(matches) == 1
        else column_roles.infer_series_columns(table, time_columns, other_columns, numeric_columns)
    )


def _infer_target_column(table: RawTable, forecast_tables: list[RawTable], value_columns: list[str]) -> str:
    # A spreadsheet may name its forecast column after the target.
    custom_names = {*_collect_column_names(forecast_tables, "forecast")} - {*COLUMN_NAMES_BY_ROLE["forecast"]}
    for names in (ACTUAL_COLUMN_NAMES, custom_names, [*map(normalize_name, value_columns)]):
        if len(matches := [name for name in value_columns if normalize_name(name) in names]) == 1:
            return matches[0]
    if value_columns:
        raise InputError(
            f"{table.source_name} has several columns of numbers, and the forecasts do not say which they are for: "
            f"{format_list(value_columns, 10)}. Name it with --target."
        )
    raise InputError(
        f"{table.source_name} has no column that looks like values. Name it with --target. {_describe_columns(table)}"
    )


def _collect_column_names(forecast_tables: list[RawTable], role: str) -> list[str]:
    return [normalize_name(name) for table in forecast_tables if (name := infer_forecast_columns(table).get(role))]


def _collect_labels(forecast_tables: list[RawTable], role: str) -> list[str]:
    """Return the forecasts' distinct series or target labels.

    A numeric "target" column is skipped, since some tools store actual values in it.
    """
    labels = []
    for table in forecast_tables:
        if (name := infer_forecast_columns(table).get(role)) and not (
            role == "target" and is_numeric_column(table, name)
        ):
            labels += table.get_text_column(name).texts.to_pylist()
    return list(dict.fromkeys(map(unescape_formula, filter(None, labels))))


def _describe_columns(table: RawTable) -> str:
    return f"Its columns: {format_list(table.column_names, 20)}."
