"""Writes a first config for a data file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from forecaster.config.load import validate_settings
from forecaster.config.sections import Read
from forecaster.config.training import MAX_STEPS
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.panel import Panel
from forecaster.diagnostics.data_summary import format_time_range
from forecaster.errors import InputError, format_list
from forecaster.files import validate_output_path, write_text
from forecaster.ingestion.base.heuristics import SAMPLE_CELLS, SAMPLE_ROWS, is_majority
from forecaster.ingestion.base.limits import SizeLimitError
from forecaster.ingestion.base.numbers import find_empty_rows, is_numeric_column, sample_cells
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.dataset import Dataset, load_dataset
from forecaster.ingestion.formats.non_data_rows import drop_non_data_rows
from forecaster.ingestion.inference import column_roles as roles
from forecaster.ingestion.inference import transactions
from forecaster.ingestion.inference.wide_layout import propose_wide_settings
from forecaster.ingestion.sources.files import read_batches, read_table
from forecaster.ingestion.timestamps.date_parser import infer_time_format
from forecaster.ingestion.timestamps.periods import find_coarser_rows
from forecaster.ingestion.timestamps.time_columns import match_dates
from forecaster.workflows.config_template import ConfigTemplate

MAX_COVARIATES = 30
WEEKDAY = r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?"
WIDE_REASONS = {
    "wide": "the times run across the columns",
    "target": "a name for the values",
    "time": "the coarser part of each time",
    "series": "identifies the series",
    "aggregate": "sums the rows of each series",
}
ABSENT_REASONS = {"zero": "a step without a row counts as 0", "missing": "a step without a row is unknown"}
CHOICES_BY_ERROR_CODE = {
    "duplicate_time": [
        ("aggregate", "sum", "if rows that share a time are parts of one amount"),
        ("aggregate", "mean", "if they measure the same thing"),
        ("aggregate", "last", "if the later row corrects the earlier"),
    ],
    "overlap": [
        ("merge", "replace_range", "if each file has all rows of its time range"),
        ("merge", "append", "if no row is in two files"),
    ],
}
"""Errors that only the user can resolve, with the settings that are written as comments."""
DST_ZONES = ("Europe/London", "Europe/Berlin", "Europe/Helsinki", "America/New_York", "Australia/Sydney")
"""A time zone for each common rule of daylight saving time."""


@dataclass
class DataSample:
    """The rows from which settings are inferred."""

    table: RawTable
    is_complete: bool
    """Whether `table` has all rows of the data."""
    series: list[str] | None
    """The id columns that the user named."""
    time: list[str] = field(default_factory=list)
    other_columns: list[str] = field(default_factory=list)
    """The filled columns that are neither a time nor the target."""


def init(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    series: str | Sequence[str] | None = None,
    horizon: int | None = None,
    force: bool = False,
) -> Path:
    """Write a short config that can be trained as it is.

    Args:
        data: A file, directory or pattern.
        out: The config's path. Default: the data's name, as .yaml.
        target: The column to forecast. Default: inferred.
        series: The id columns, or [] for one series. Default: inferred.
        horizon: The number of steps to forecast. Default: a season or a part of one.
        force: Whether to overwrite `out`.

    Returns:
        The config's path.
    """
    data = Path(data)
    path = validate_output_path(os.fspath(out) if out else f"{data.name.split('.')[0] or 'config'}.yaml", force)
    if horizon is not None and not 1 <= horizon <= MAX_STEPS:
        remedy = f"Give 1 to {MAX_STEPS:,} steps."
        raise InputError(f"--horizon is {horizon}.", code="invalid_option", value=horizon, remedy=remedy)
    ids = None if series is None else [name for name in ([series] if isinstance(series, str) else series) if name]
    sample = _read_sample(data, target, ids)
    config = ConfigTemplate()
    relative_path = os.path.relpath(data.absolute(), path.absolute().parent)
    dataset_path = data.absolute() if relative_path.startswith("../../..") else Path(relative_path)
    config.set_value("dataset", dataset_path.as_posix(), "relative to this file")
    config.set_value("horizon", horizon or 1, "steps to forecast")
    config.set_value("quantiles", [0.1, 0.5, 0.9], "an 80% interval around the forecast")
    config.set_value("model", "auto", "`forecast models` lists the others")
    if wide_settings := propose_wide_settings(sample.table, target, ids):
        for key, value in wide_settings.items():
            config.set_value(key, value, WIDE_REASONS[key])
    else:
        _choose_columns(config, sample, target)
    try:
        dataset = _load_and_complete(config, data, sample)
    except InputError as error:
        if error.code not in CHOICES_BY_ERROR_CODE:
            raise
        config.alternatives += CHOICES_BY_ERROR_CODE[error.code]
        write_text(path, config.render_yaml())
        instruction = f"Wrote {path}, which needs that choice before it can be trained. Edit it."
        raise error.with_problems(*error.args, instruction) from None
    _add_inferred_settings(config, dataset)
    known_step_count = _choose_future_covariates(config, data, sample, horizon or 1)
    config.settings["horizon"] = horizon or min(_choose_horizon(dataset.panel, dataset.season), known_step_count)
    write_text(path, config.render_yaml())
    return path


def _read_sample(data: Path, target: str | None, series: list[str] | None) -> DataSample:
    """Read all rows, or the first batch of data that exceeds the size limit."""
    required_columns = [target or "value", *(series or [])] if target or series else []
    try:
        return DataSample(read_table(data, Read(), required_columns), True, series)
    except SizeLimitError:
        return DataSample(next(read_batches(data, Read(), required_columns, batch_rows=SAMPLE_ROWS)), False, series)


def _choose_columns(config: ConfigTemplate, sample: DataSample, target: str | None) -> None:
    """Choose the column roles of a long table, and complete `sample` with them. `target` is the user's, if any."""
    table = sample.table
    if not target:
        _reject_weekday_columns(table)
    spelling = table.resolve_columns({"--target": [target] if target else [], "--series": sample.series or []})
    target = target and spelling[target]
    sample.series = sample.series and [spelling[name] for name in sample.series]
    time_candidates = roles.rank_time_candidates(table, set(spelling.values()))
    sample.time = time = _choose_time(config, table, time_candidates)
    time_columns = {*time, *(names[0] for names in time_candidates if len(names) == 1)}
    others = [name for name in dict.fromkeys(table.column_names) if name not in time_columns]
    others = [name for name in others if len(roles.sample_filled_cells(table, name))]
    numeric = [name for name in others if is_numeric_column(table, name)]
    if time and numeric:
        table = drop_non_data_rows(table, time, [target] if target else numeric)
        sample.table = table = table.take(~find_coarser_rows(table, time))
    candidates = [name for name in others if name != target]
    series = roles.infer_series_columns(table, time, candidates, numeric) if sample.series is None else sample.series
    if not (targets := [target] if target else roles.rank_targets(table, numeric, series)):
        message = (
            f"{table.source_name} has no column of numbers to forecast, apart from any ids, coordinates and dates."
        )
        remedy = f"Name one with --target. Its columns: {format_list(table.column_names, 20)}."
        raise InputError(message, code="no_target", remedy=remedy)
    config.set_value("series", series, "identifies the series")
    groupings: list[list[str]] = []
    if time:
        ranked = sorted(targets, key=lambda name: not transactions.is_additive(table, name))
        spacing = transactions.measure_spacing(table, time, series)
        if transactions.are_transactions(table, ranked[0], spacing):
            targets, spacing = ranked, transactions.measure_spacing(table, time, [])
            names = [name for name in others if name != targets[0]]
            groupings = transactions.rank_groupings(table, names, spacing) if sample.series is None else [series]
    targets = roles.prefer_quantity(table, targets, groupings[0] if groupings else series)
    config.set_value("target", targets[0], "the column to forecast")
    for name in targets[1:2]:
        config.add_alternative("target", name, "or this one")
    sample.other_columns = [name for name in others if name != targets[0]]
    if groupings:
        _choose_sums(config, sample, groupings, spacing)
    elif time and not series and sample.series is None:
        # Entities that report in turn share no time.
        names = [name for name in sample.other_columns if roles.has_name(name, transactions.ENTITY_NAME)]
        config.settings["series"] = transactions.find_entity_columns(table, names, spacing, targets[0])


def _reject_weekday_columns(table: RawTable) -> None:
    weekdays = [name for name in table.column_names if roles.has_name(name, WEEKDAY)]
    # Columns with two values are flags.
    if len(weekdays) >= 5 and any(roles.count_groups(table, [name]) > 2 for name in weekdays):
        message = f"{table.source_name} has a column for each weekday, which is not read as one series."
        remedy = "Export it with a row for each date, or choose one weekday with --target."
        raise InputError(message, code="weekday_columns", remedy=remedy)


def _choose_time(config: ConfigTemplate, table: RawTable, candidates: list[list[str]]) -> list[str]:
    if not candidates:
        config.set_value("time", False, "no dates were found, so rows are numbered in order")
        return []
    time = candidates[0]
    if _is_label(table, time):
        config.set_value("time", False, f"{time[0]} cannot be read as dates, so rows are numbered in order")
        config.add_alternative("time", time, "or this, with read.date_format")
        return []
    config.set_value("time", time, "the time of each row")
    for names in candidates[1:2]:
        config.add_alternative("time", names, "or these times")
    return time


def _is_label(table: RawTable, time: list[str]) -> bool:
    """Return whether the candidate `time` holds mostly words that cannot be parsed as times."""
    if is_numeric_column(table, time[0]) or is_majority(match_dates(sample_cells(table, time[0], SAMPLE_CELLS))):
        return False
    try:
        infer_time_format(table.take(~find_coarser_rows(table, time)), time, None, table.read_settings)
    except InputError as error:
        return error.code == "invalid_time"
    return False


def _choose_sums(
    config: ConfigTemplate, sample: DataSample, groupings: list[list[str]], spacing: transactions.RowSpacing
) -> None:
    config.set_value("aggregate", "sum", "sums the rows of each step")
    if sample.series is None:
        _choose_series(config, sample, groupings)
    _choose_frequency(config, transactions.rank_sum_frequencies(spacing), "the step that rows are summed to")
    _choose_key(config, sample)


def _choose_means(config: ConfigTemplate, sample: DataSample) -> None:
    config.set_value("aggregate", "mean", "the times are irregular, so the readings in each step are averaged")
    config.add_alternative("aggregate", "sum", "or this, if they are amounts")
    if not sample.time:
        return
    if sample.series is None:
        spacing = transactions.measure_spacing(sample.table, sample.time, [])
        entities = transactions.find_entity_columns(
            sample.table, sample.other_columns, spacing, config.settings["target"]
        )
        _choose_series(config, sample, [list(dict.fromkeys([*config.settings["series"], *entities]))])
    spacing = transactions.measure_spacing(sample.table, sample.time, config.settings["series"])
    _choose_frequency(config, transactions.rank_mean_frequencies(spacing), "the step that readings are averaged to")
    _choose_key(config, sample)


def _choose_series(config: ConfigTemplate, sample: DataSample, groupings: list[list[str]]) -> None:
    """Write `groupings`, each with the columns that keep currencies and units apart."""
    units = transactions.find_unit_columns(sample.table, sample.other_columns, config.settings["target"])
    choices: list[list[str]] = []
    for names in groupings:
        if (choice := names + roles.drop_redundant_columns(sample.table, units, names)) not in choices:
            choices.append(choice)
    config.set_value("series", choices[0], "identifies the series")
    for names in choices[1:]:
        config.add_alternative("series", names, "or a series for each of these" if names else "or one total")


def _choose_frequency(config: ConfigTemplate, frequencies: list[str], reason: str) -> None:
    config.set_value("frequency", frequencies[0], reason)
    for frequency in frequencies[1:2]:
        config.add_alternative("frequency", frequency, "or this step, with a horizon to match")


def _choose_key(config: ConfigTemplate, sample: DataSample) -> None:
    if not (key := transactions.infer_key(sample.table, sample.time, sample.other_columns, config.settings["series"])):
        return
    if sample.is_complete:
        config.set_value("key", key, "identifies a row, so a later export may repeat or correct it")
    else:
        config.add_alternative("key", key, "if this identifies every row; only the first rows were checked")


def _load_with_settings(config: ConfigTemplate, data: Path, **settings: object) -> Dataset:
    return load_dataset(validate_settings(config.settings | {"dataset": str(data), "model": "naive", **settings}))


def _load_and_complete(config: ConfigTemplate, data: Path, sample: DataSample) -> Dataset:
    """Load the data, and add to `config` each setting that an error asks for."""
    while True:
        try:
            dataset = _load_with_settings(config, data)
        except InputError as error:
            if not _resolve_error(error, config, data, sample):
                raise
        else:
            _choose_covariates(config, sample)
            return dataset


def _resolve_error(error: InputError, config: ConfigTemplate, data: Path, sample: DataSample) -> bool:
    """Add the setting that resolves `error`, and return whether there was one."""
    settings = config.settings
    # A repeated time of day may be the end of daylight saving time.
    may_need_zone = error.setting == "timezone" or (error.code == "duplicate_time" and ":" in str(error.value))
    if may_need_zone and "timezone" not in settings and (zone := _find_timezone(config, data)):
        config.set_value("timezone", zone, "the clocks change as they do there; name your own zone")
    elif error.code == "irregular_times" and "aggregate" not in settings:
        _choose_means(config, sample)
    elif error.code == "duplicate_time" and "aggregate" not in settings and sample.time:
        spacing = transactions.measure_spacing(sample.table, sample.time, settings["series"])
        if not transactions.are_duplicates_identical(sample.table, settings["target"], spacing):
            return False
        config.set_value("aggregate", "last", "some rows are there twice, with the same value")
    elif error.code == "ambiguous_absent" and "absent" not in settings:
        is_sold = "wide" not in settings and transactions.is_additive(sample.table, settings["target"])
        choice, alternative = sorted(ABSENT_REASONS, reverse=is_sold)
        config.set_value("absent", choice, ABSENT_REASONS[choice])
        config.add_alternative("absent", alternative, f"or {ABSENT_REASONS[alternative]}")
    elif error.code == "sentinel_value" and error.value not in settings.get("missing_values", []):
        value = int(error.value) if isinstance(error.value, float) and error.value.is_integer() else error.value
        if "missing_values" not in settings:
            config.add_alternative("accept", True, "in place of missing_values, if such values are real")
        config.set_value("missing_values", [*settings.get("missing_values", []), value], "looks like a sentinel value")
    elif error.code == "ambiguous_serial_headers" and "read" not in settings:
        config.set_value("read", {"date_format": "excel"}, "the headers look like a spreadsheet's serial dates")
        config.add_alternative("read", {"date_format": "steps"}, "or this, if they number the steps")
    else:
        return False
    return True


def _find_timezone(config: ConfigTemplate, data: Path) -> str | None:
    """Return a zone with which the times are valid. Any other error is left to the next attempt."""
    for zone in DST_ZONES:
        try:
            _load_with_settings(config, data, timezone=zone)
        except InputError as error:
            if error.code not in ("ambiguous_absent", "sentinel_value"):
                continue
        return zone
    return None


def _choose_covariates(config: ConfigTemplate, sample: DataSample) -> None:
    """A column is static if each series has one value, and otherwise past until it is shown to have future rows."""
    table, series = sample.table, config.settings.get("series", [])
    names = [name for name in sample.other_columns if name not in series and not roles.is_counter(table, name)]
    config.covariates = {"past": [], "future": []} | ({"static": []} if series else {})
    for name in names[:MAX_COVARIATES]:
        if roles.is_static_column(table, name, series):
            config.covariates["static"].append(name)
        # The customer or number of a transaction says nothing about a step.
        elif config.settings.get("aggregate") != "sum" or (
            is_numeric_column(table, name) and roles.is_measure(table, name)
        ):
            config.covariates["past"].append(name)


def _choose_future_covariates(config: ConfigTemplate, data: Path, sample: DataSample, min_step_count: int) -> int:
    """Move the columns that have values after the target's end from past to future, in any order of the rows.

    They are enabled if they cover `min_step_count` steps, and are otherwise left as a comment.

    Returns:
        The number of steps that the enabled columns cover; `MAX_STEPS` if there are none.
    """
    if not (names := config.covariates.get("past")):
        return MAX_STEPS
    lacks_target = find_empty_rows(sample.table, config.settings["target"])
    if not (names := [name for name in names if (lacks_target & ~find_empty_rows(sample.table, name)).any()]):
        return MAX_STEPS
    try:
        panel = _load_with_settings(config, data, covariates={"future": names}).panel
    except InputError:
        return MAX_STEPS
    step_counts = {name: _count_known_steps(panel, name) for name in names}
    future_names = config.covariates["future"] = [name for name in names if step_counts[name]]
    config.covariates["past"] = [name for name in config.covariates["past"] if name not in future_names]
    step_count = min((step_counts[name] for name in future_names), default=0)
    config.enables_future_covariates = step_count >= min_step_count
    return step_count if config.enables_future_covariates else MAX_STEPS


def _count_known_steps(panel: Panel, name: str) -> int:
    """Return the number of consecutive steps after the end for which the median series has the covariate `name`."""
    origins = panel.forecast_origins
    step_count = min(int((panel.lengths[origins.series] - origins.rows).max()), MAX_STEPS)
    is_known = ~np.isnan(get_future_covariate(panel, name, origins, step_count))
    return int(np.quantile(np.cumprod(is_known, axis=1).sum(axis=1), 0.5, method="higher"))


def _add_inferred_settings(config: ConfigTemplate, dataset: Dataset) -> None:
    panel = dataset.panel
    config.comments["series"] = f"{len(panel.ids):,} series"
    if config.settings.get("time") is not False:
        config.comments["time"] = format_time_range(
            panel, np.zeros_like(panel.observed_lengths), panel.observed_lengths
        )
        if "frequency" not in config.settings:
            config.set_value("frequency", panel.timeline.name, "found in the data")
    if "absent" not in config.settings:
        absent = dataset.experiment.absent or "missing"
        config.set_value("absent", absent, ABSENT_REASONS[absent])


def _choose_horizon(panel: Panel, season: int) -> int:
    """Return a season, or its half or quarter, and at most an eighth of the median series length."""
    max_horizon = max(1, int(np.median(panel.observed_lengths)) // 8)
    preferred = season if 1 < season <= 96 else 12 if season > 1 else 5
    fractions = (preferred // divisor for divisor in (1, 2, 4) if not preferred % divisor)
    return next((horizon for horizon in fractions if horizon <= max_horizon), max_horizon)
