"""Attaches vintages to a panel: the stored ones, those of the file, and future values that override both."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.config.sections import Issued
from forecaster.core.future_covariates import get_vintage_values
from forecaster.core.hierarchy import build_summing_matrix, get_bottom_level_mask
from forecaster.core.observations import Observations
from forecaster.core.panel import SINGLE_SERIES_ID, Origins, Panel
from forecaster.core.vintages import MAX_LEAD, VintageTable
from forecaster.errors import InputError, format_list
from forecaster.ingestion.base.heuristics import MIN_PATTERN_LENGTH, is_nearly_all
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.sources.files import is_available
from forecaster.ingestion.validation import find_sentinel
from forecaster.ingestion.vintages.parsing import (
    GROUP,
    LEAD,
    POSITION,
    make_vintage_error,
    parse_vintages,
    read_vintage_table,
)

KEYS = [GROUP, POSITION, LEAD]
MAX_RANGE_DISTANCE = 3
"""In widths of the stored range, from its middle. A heat wave stays within it, and a change of unit does not."""
SUM_PREFIX = " "
"""Starts the group name of a sum in a hierarchy. No series id starts with a space."""


def attach_vintages(
    panel: Panel, experiment: Experiment, stored: Panel | None = None, table: RawTable | None = None
) -> Panel:
    """Attach the vintages of `covariates.issued`, if it is set.

    Args:
        panel: The data.
        experiment: The settings.
        stored: A run's panel. New vintages are merged into its own, which suffice if the file is gone.
        table: The new vintages. Default: those of the configured file, if it has changed.

    Returns:
        `panel` with the vintages. A past row without a covariate value takes that of the latest vintage.
    """
    if not (issued := experiment.covariates.issued):
        return panel
    previous = stored.vintage_tables[0] if stored and stored.vintage_tables else None
    # A directory or a pattern has no version, and is read every time.
    status = os.stat(issued.dataset) if os.path.isfile(issued.dataset) else None
    version = f"{status.st_size} {status.st_mtime_ns}" if status else None
    if table is None and (not previous or (previous.version != version if version else is_available(issued.dataset))):
        table = read_vintage_table(issued.dataset, experiment, issued)
    if table is None and previous and stored and stored.ids == panel.ids:
        vintages = previous
    else:
        vintages = replace(_merge_vintages(panel, experiment, issued, previous, table), version=version)
    if not previous:
        _validate_overlap(vintages, panel, issued.dataset)
    rows = Origins.from_ranges(np.zeros_like(panel.observed_lengths), panel.lengths)
    latest = get_vintage_values(replace(panel, vintage_tables=(vintages,)), rows.series, rows.rows, rows.rows)
    is_past = rows.rows < panel.observed_lengths[rows.series]
    filled = {
        name: np.where(np.isnan(panel.covariates[name]) & is_past, values, panel.covariates[name])
        for name, values in zip(vintages.names, latest.T, strict=True)
    }
    return replace(panel, covariates=panel.covariates | filled, vintage_tables=(vintages, *panel.vintage_tables[1:]))


def override_vintages(panel: Panel, stored: Panel, future: Observations) -> Panel:
    """Return `panel` with the vintages of `stored`, overridden from every origin by the values in `future`."""
    if not (names := [name for name in stored.vintage_covariates if name in future.columns]):
        return replace(panel, vintage_tables=stored.vintage_tables)
    keys = {GROUP: np.array(future.ids, object)[future.series], POSITION: future.positions, LEAD: MAX_LEAD}
    frame = pd.DataFrame(keys | {name: future.columns[name] for name in names})
    return replace(panel, vintage_tables=(stored.vintage_tables[0], _build_table(frame, None, panel)))


def _merge_vintages(
    panel: Panel, experiment: Experiment, issued: Issued, previous: VintageTable | None, table: RawTable | None
) -> VintageTable:
    frames = [_to_frame(previous)] if previous else []
    group_columns, date_order = (previous.group_columns, previous.date_order) if previous else ([], None)
    if table is not None:
        frame, group_columns, date_order = parse_vintages(table, experiment, issued, panel.timeline, date_order)
        if previous and (group_columns != previous.group_columns or {*frame.columns} != {*frames[0].columns}):
            columns = format_list([*previous.group_columns, *previous.names], 20)
            message = f"{table.source_name} had the columns {columns} in training."
            raise make_vintage_error(message, "changed_columns", "Give it exactly those.")
        if previous:
            is_visible = frame[POSITION] - frame[LEAD] < (panel.start_positions + panel.observed_lengths).max()
            _validate_values(frame[is_visible], previous, table.source_name)
        frames.append(frame)
    return replace(_build_table(pd.concat(frames), group_columns, panel), date_order=date_order)


def _to_frame(vintages: VintageTable) -> pd.DataFrame:
    frame = pd.DataFrame(vintages.values, columns=vintages.names)
    frame[KEYS] = vintages.keys
    frame[GROUP] = pd.Categorical.from_codes(frame[GROUP], vintages.groups)
    return frame[~frame[GROUP].str.startswith(SUM_PREFIX)]


def _build_table(frame: pd.DataFrame, group_columns: list[str] | None, panel: Panel) -> VintageTable:
    """Index `frame`, where the last of equal keys counts. If `group_columns` is None, the groups are the series."""
    names = [name for name in panel.covariates if name in frame]
    labels = panel.ids if group_columns is None else [SINGLE_SERIES_ID] * len(panel.ids)
    if group_columns:
        # A sum over one of the columns belongs to no group.
        series_keys = zip(*(panel.keys[name] for name in group_columns), strict=True)
        labels = ["" if None in key else "/".join(map(str, key)) for key in series_keys]
    codes, groups = pd.factorize(frame[GROUP].astype(object))
    rows = frame.assign(**{GROUP: codes}).groupby(KEYS)[names].last()
    # An empty cell keeps the value of the previous vintage.
    values, keys = rows.groupby(KEYS[:2]).bfill().to_numpy(float), rows.index.to_frame().to_numpy(np.int64)
    indices = zip(panel.ids, groups.get_indexer(labels).tolist(), strict=True)
    series_groups = {series_id: index for series_id, index in indices if index >= 0}
    vintages = VintageTable(names, group_columns or [], groups.tolist(), series_groups, keys, values)
    return _add_sum_groups(vintages, panel) if panel.levels else vintages


def _add_sum_groups(vintages: VintageTable, panel: Panel) -> VintageTable:
    """Give each sum without vintages the mean of its parts' latest values, wherever all parts have one."""
    matrix, group_indices = build_summing_matrix(panel), vintages.get_group_indices(panel.ids)
    bottom_groups = group_indices[get_bottom_level_mask(panel)]
    offsets = np.searchsorted(vintages.keys[:, 0], np.arange(len(vintages.groups) + 1))
    groups, series_groups = [*vintages.groups], dict(vintages.series_groups)
    keys, values = [vintages.keys], [vintages.values]
    for node in np.flatnonzero(group_indices[: matrix.shape[0]] < 0):
        parts = bottom_groups[matrix.indices[matrix.indptr[node] : matrix.indptr[node + 1]]]
        members, counts = np.unique(parts[parts >= 0], return_counts=True)
        if len(members):
            cells = np.unique(np.vstack([vintages.keys[offsets[i] : offsets[i + 1], 1:] for i in members]), axis=0)
            positions, leads = cells.T
            latest = (vintages.lookup_values(np.full(len(cells), i), positions, positions - leads) for i in members)
            values.append(np.asarray(sum(map(np.multiply, latest, counts / counts.sum(), strict=True))))
            keys.append(np.column_stack([np.full(len(cells), len(groups)), cells]))
            series_groups[panel.ids[node]] = len(groups)
            groups.append(SUM_PREFIX + panel.ids[node])
    return replace(vintages, groups=groups, series_groups=series_groups, keys=np.vstack(keys), values=np.vstack(values))


def _validate_values(frame: pd.DataFrame, previous: VintageTable, source_name: str) -> None:
    """Refuse a sentinel value or a change of unit in `frame`."""
    for name, reference in zip(previous.names, previous.values.T, strict=True):
        values = frame[name].dropna().to_numpy()
        low, high = np.nanmin(reference), np.nanmax(reference)
        if (sentinel := find_sentinel(values, low, high)) is not None:
            message, remedy = f"{name} is {sentinel:g}, which looks like a sentinel value.", "Leave such cells empty."
            raise InputError(message, code="sentinel_value", location=source_name, value=sentinel, remedy=remedy)
        is_distant = np.abs(values - np.mean([low, high])) > MAX_RANGE_DISTANCE * (high - low)
        if high > low and len(values) >= MIN_PATTERN_LENGTH and is_nearly_all(is_distant):
            message = f"{name} is about {np.median(values):.4g}, but earlier vintages span {low:.4g} to {high:.4g}."
            remedy = "Convert it to their unit or, if it is correct, train again."
            raise InputError(message, code="unit_change", location=source_name, value=name, remedy=remedy)


def _validate_overlap(vintages: VintageTable, panel: Panel, source_name: str) -> None:
    """Refuse vintages that have no value for the covariates, series or times of `panel`."""
    for name in np.array(vintages.names)[np.isnan(vintages.values).all(axis=0)]:
        remedy = "Export it again, or remove that column."
        raise make_vintage_error(f"{source_name} has no value of {name}.", "empty_column", remedy, name)
    if not vintages.series_groups:
        message = f"{source_name} has the ids {format_list(vintages.groups)}, and the data {format_list(panel.ids)}."
        raise make_vintage_error(message, "unknown_series", "Use the same ids in both.")
    positions, end = vintages.keys[:, 1], (panel.start_positions + panel.observed_lengths).max()
    if not len(vintages.slice_positions(panel.start_positions.min(), end).keys):
        first, last = panel.timeline.format_positions(np.array([positions.min(), positions.max()]))
        message = f"{source_name} runs from {first} to {last}, outside the data's rows."
        remedy = "Add earlier vintages, or give these values to `forecast predict --future FILE`."
        raise make_vintage_error(message, "vintages_out_of_range", remedy)
