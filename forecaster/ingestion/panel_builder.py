"""Lays steps out as a panel, and converts a panel back to steps."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.hierarchy import add_aggregate_series, select_bottom_level
from forecaster.core.labels import find_name_indices, make_categorical
from forecaster.core.observations import NO_POSITION, Observations, SourceRows
from forecaster.core.panel import Origins, Panel, make_span_mask
from forecaster.errors import InputError, format_count, format_list, make_setting_error, truncate_text
from forecaster.ingestion.activity import (
    count_excluded_steps,
    find_active_steps,
    find_current_series,
    find_declared_states,
    find_last_planned_positions,
    find_last_positions,
)
from forecaster.ingestion.annotations.launches import (
    GroupValues,
    add_launch_groups,
    add_launch_steps,
    find_announced_launches,
)
from forecaster.ingestion.base.heuristics import (
    MAX_STEPS_PER_ROW,
)
from forecaster.ingestion.base.limits import MAX_CELLS, SizeLimitError
from forecaster.ingestion.coverage import find_last_covered_step, get_covered_steps, match_intervals
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.series_ends import find_closed_series, has_shared_end

SPARSE_GRID_STEPS = 100_000
"""A grid of fewer steps takes little memory, however few rows it has."""


@dataclass(frozen=True)
class PanelInputs:
    """What a panel needs besides its steps."""

    schema: DataSchema
    source_rows: SourceRows
    """Gives the coverage."""
    source_name: str
    group_values: dict[str, dict[str, Any]]
    units: dict[str, str]
    shares_end: bool | None = None
    """Whether all series are forecast from one last step. None: decided from the steps."""
    closed_ids: Collection[str] = ()
    """Series that are already known to be closed."""


def build_panel(steps: Observations, inputs: PanelInputs, notices: list[str]) -> Panel:
    """Lay `steps` out on the timeline. A series starts at its first target value.

    A launch has none yet. Its first row is at the shared end, and it has no observed rows.

    Where no row means 0, each covered step without a row is 0, from a series' start to the shared end.
    """
    schema = inputs.schema
    experiment = schema.experiment
    _reject_empty_targets(steps, inputs, notices)
    end = _find_shared_end(steps, inputs)
    steps, group_values = _select_series(steps, end, inputs, notices)
    step_offsets = steps.offsets
    has_target = steps.has_value(experiment.target)
    last_positions = find_last_positions(steps, has_target)
    is_launch = last_positions == NO_POSITION
    first_rows = step_offsets[:-1]
    if not has_target[first_rows].all():
        observed_rows = np.append(np.flatnonzero(has_target), 0)
        first_rows = np.where(is_launch, first_rows, observed_rows[np.searchsorted(observed_rows[:-1], first_rows)])
    starts = steps.positions[first_rows]
    is_closed = _find_closed_series(steps, first_rows, last_positions, end, inputs)
    covered_steps = None
    if schema.is_absent_zero:
        covered_steps = get_covered_steps(inputs.source_rows.coverage, schema.timeline)
        # A first row in a step that is covered in part still shows that the series had started.
        first_covered = covered_steps[:, 0].min(initial=starts.max())
        starts = np.minimum(starts, np.maximum(steps.positions[step_offsets[:-1]], first_covered))
    observed_lengths = (last_positions if covered_steps is None or end is None else end) - starts + 1
    lengths = observed_lengths
    keeps_future_rows = np.full(len(starts), bool(experiment.covariates.future))
    if end is not None:
        starts = np.where(is_launch, end, starts)
        observed_lengths = np.where(is_launch, 0, observed_lengths)
        lengths = np.where(is_closed & ~is_launch & (not experiment.hierarchy), observed_lengths, end - starts + 1)
        if (is_inactive := find_last_positions(steps, find_active_steps(steps, schema)) < end).any():
            # These rows keep their series open in later merges.
            keeps_future_rows |= is_inactive & (find_last_planned_positions(steps, schema) > end)
    lengths = np.maximum(lengths, (steps.positions[step_offsets[1:] - 1] - starts + 1) * keeps_future_rows)
    _check_grid_size(steps, int(lengths.sum()), len(steps.columns), inputs)
    columns = _align_columns(steps, starts, lengths, observed_lengths, covered_steps, schema)
    targets = [columns[name] for name in experiment.target]
    covariates = experiment.covariates
    panel = Panel(
        ids=steps.ids,
        offsets=np.append(0, np.cumsum(lengths)),
        start_positions=starts,
        observed_lengths=observed_lengths,
        timeline=schema.timeline,
        target_names=experiment.target,
        targets=np.column_stack(targets) if len(targets) > 1 else targets[0][:, None],
        covariates={name: columns[name] for name in [*covariates.past, *covariates.future, *experiment.flag_columns]},
        static={name: _get_static_values(steps, name) for name in covariates.static},
        categories={name: steps.columns[name].categories.tolist() for name in covariates.categorical},
        keys={name: _unify_types([values[key] for key in steps.ids]) for name, values in group_values.items()},
        end_position=end,
        closed_ids=list(compress(steps.ids, is_closed)),
        units=inputs.units,
    )
    if not experiment.hierarchy:
        return panel
    if panel.timeline.series_overrides:
        raise make_setting_error(
            "hierarchy", "The series lie on different grids, so they cannot be summed. Align them."
        )
    _check_grid_size(
        steps, len(steps.ids) * int((starts + lengths).max() - starts.min()), 1, inputs, may_be_sparse=True
    )
    return add_aggregate_series(panel, experiment.groupings)


def _find_closed_series(
    steps: Observations, first_rows: np.ndarray, last_positions: np.ndarray, end: int | None, inputs: PanelInputs
) -> np.ndarray:
    """Return the mask of the series that are not forecast. Future rows keep one open, and `lifecycle` overrides all."""
    schema = inputs.schema
    is_closed = find_name_indices(steps.ids, inputs.closed_ids) >= 0
    if end is not None and (last_positions < end).any():
        is_active = find_active_steps(steps, schema)
        is_active[first_rows] = True
        excluded_counts = count_excluded_steps(steps.ids, find_last_positions(steps, is_active) + 1, end, schema)
        is_inactive = find_closed_series(
            steps.series[is_active], steps.positions[is_active], end - excluded_counts, schema.timeline
        )
        is_closed |= is_inactive & (last_positions < end)
    if end is not None and is_closed.any():
        is_closed &= find_last_planned_positions(steps, schema) <= end
    # If all series are inactive, that is for the forecast to show.
    is_closed &= not is_closed.all()
    if end is None:
        return is_closed
    is_declared_open, has_ended = find_declared_states(steps.ids, end, schema)
    return np.asarray((is_closed & ~is_declared_open) | has_ended)


def _reject_empty_targets(steps: Observations, inputs: PanelInputs, notices: list[str]) -> None:
    for name in (name for name in inputs.schema.experiment.target if np.isnan(steps.columns[name]).all()):
        remedy = " ".join(notices[-2:]) or "Choose another target."
        raise InputError(
            f"{inputs.source_name}: {name} has no values.", code="no_values", setting="target", remedy=remedy
        )


def _select_series(
    steps: Observations, end: int | None, inputs: PanelInputs, notices: list[str]
) -> tuple[Observations, GroupValues]:
    """Keep the series with a target value, and the launches: those with future rows, or that `lifecycle` announces."""
    schema = inputs.schema
    group_values = inputs.group_values
    is_kept = np.logical_or.reduceat(steps.has_value(schema.experiment.target), steps.offsets[:-1])
    if end is not None and (lifecycle := schema.annotations.lifecycle):
        observed_ids = list(compress(steps.ids, is_kept))
        if launch_ids := find_announced_launches(lifecycle, schema, observed_ids, end):
            steps = add_launch_steps(steps, lifecycle, launch_ids, end)
            group_values = add_launch_groups(group_values, lifecycle, launch_ids)
            is_kept = find_name_indices(steps.ids, [*observed_ids, *launch_ids]) >= 0
    if end is not None and not is_kept.all():
        is_kept |= find_last_planned_positions(steps, schema) > end
    if is_kept.all():
        return steps, group_values
    empty_ids = list(compress(steps.ids, ~is_kept))
    count = format_count(len(empty_ids), "series")
    notices.append(f"Left out {count} without a target value in any whole step: {format_list(empty_ids)}.")
    return steps[is_kept[steps.series]], group_values


def _find_shared_end(steps: Observations, inputs: PanelInputs) -> int | None:
    """Return the position from which all series are forecast, or None if each is forecast from its own end."""
    schema = inputs.schema
    experiment = schema.experiment
    follows_coverage = schema.is_absent_zero or bool(experiment.as_of)
    last_positions = find_last_positions(steps, steps.has_value(experiment.target))
    end = int(last_positions.max())
    shares_end = inputs.shares_end
    if shares_end is None:
        shares_end = bool(experiment.time)
        if shares_end and not (follows_coverage or experiment.hierarchy or experiment.lifecycle):
            has_values = last_positions > NO_POSITION
            last_positions = last_positions[has_values]
            is_current = find_current_series(steps[has_values[steps.series]], last_positions, schema)
            shares_end = has_shared_end(np.where(is_current, end, last_positions), schema.timeline)
    if not shares_end:
        return None
    if follows_coverage:
        source_rows = inputs.source_rows
        end = max(end, find_last_covered_step(source_rows.coverage, source_rows.last_time, schema.timeline))
    return end


def _convert_to_floats(values: Any) -> np.ndarray:
    return np.where(values.codes < 0, np.nan, values.codes) if isinstance(values, pd.Categorical) else values


def _align_columns(
    steps: Observations,
    starts: np.ndarray,
    lengths: np.ndarray,
    observed_lengths: np.ndarray,
    covered_steps: np.ndarray | None,
    schema: DataSchema,
) -> dict[str, np.ndarray]:
    """Return each column with one value per panel row. Targets are 0 in the `covered_steps` that have no row."""
    offsets = np.append(0, np.cumsum(lengths))
    columns = {name: _convert_to_floats(values) for name, values in steps.columns.items()}
    is_dense = np.array_equal(offsets, steps.offsets) and np.array_equal(steps.positions[offsets[:-1]], starts)
    is_dense = is_dense and np.array_equal(steps.positions[offsets[1:] - 1], starts + lengths - 1)
    if is_dense and (covered_steps is None or steps.weights.all()):
        return columns
    rows = steps.positions - starts[steps.series]
    is_inside = (rows >= 0) & (rows < lengths[steps.series])
    flat_rows = (rows + offsets[steps.series])[is_inside]
    for name, values in columns.items():
        columns[name] = np.full(offsets[-1], np.nan)
        columns[name][flat_rows] = values[is_inside]
    if covered_steps is not None:
        is_zero = make_span_mask(offsets[-1], offsets[:-1], observed_lengths)
        is_zero[flat_rows[steps.weights[is_inside] > 0]] = False
        if not (covered_steps[:, 0] <= starts.min())[covered_steps[:, 1] >= (starts + observed_lengths).max()].any():
            is_zero &= match_intervals(
                np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), covered_steps
            )
        for name in schema.experiment.target:
            columns[name][is_zero & np.isnan(columns[name])] = 0
    return columns


def _unify_types(values: list[Any]) -> list[Any]:
    """Ids are integers only if they are in every file."""
    return values if len({*map(type, values)}) == 1 else list(map(str, values))


def _get_static_values(steps: Observations, name: str) -> np.ndarray:
    values = _convert_to_floats(steps.columns[name])
    low, high = (extreme.reduceat(values, steps.offsets[:-1]) for extreme in (np.fmin, np.fmax))
    if (high > low).any():
        series_id = truncate_text(steps.ids[int(np.argmax(high > low))])
        problem = f'{name} is static, but changes within series "{series_id}". List it as past or future.'
        raise make_setting_error("covariates.static", problem)
    return np.asarray(low)


def _check_grid_size(
    steps: Observations, step_count: int, column_count: int, inputs: PanelInputs, may_be_sparse: bool = False
) -> None:
    is_sparse = step_count > max(SPARSE_GRID_STEPS, MAX_STEPS_PER_ROW * len(steps))
    if step_count * column_count > MAX_CELLS or (is_sparse and not (may_be_sparse or inputs.schema.is_absent_zero)):
        timeline = inputs.schema.timeline
        first, last = timeline.format_positions(np.array([steps.positions.min(), steps.positions.max()]))
        raise SizeLimitError(
            f"{format_count(len(steps), 'row')} from {first} to {last} span {step_count:,} steps of {timeline.name}, "
            "which is past the limit.",
            code="size_limit",
            location=inputs.source_name,
            remedy="Correct a mistyped time, or set a longer `frequency` with `aggregate`. If the rows are sales, "
            "set `absent: zero`.",
        )


def extract_steps(panel: Panel, schema: DataSchema, coverage: np.ndarray) -> Observations:
    """Return the steps of the bottom level of `panel`, from which `build_panel` gives it again."""
    panel = select_bottom_level(panel)
    rows = Origins.from_ranges(np.zeros_like(panel.observed_lengths), panel.lengths)
    positions = panel.get_positions(rows)
    columns: dict[str, Any] = dict(zip(panel.target_names, panel.targets.T, strict=True)) | panel.covariates
    columns |= {name: values[rows.series] for name, values in panel.static.items()}
    for name, labels in panel.categories.items():
        columns[name] = make_categorical(np.nan_to_num(columns[name], nan=-1).astype(int), labels)
    has_row = ~np.isnan(panel.targets).all(axis=1)
    if schema.is_absent_zero:
        # A missing value in covered time came from a row with an empty cell.
        is_covered = match_intervals(positions, get_covered_steps(coverage, panel.timeline))
        is_covered &= rows.rows < panel.observed_lengths[rows.series]
        has_row = (has_row | is_covered) & (panel.targets != 0).any(axis=1)
    steps = Observations(panel.ids, rows.series, positions, columns, has_row.astype(np.int32))
    # The first row of a launch only holds its origin, and must not pass for its start.
    return steps if panel.observed_lengths.all() else steps[(rows.rows > 0) | (panel.observed_lengths > 0)[rows.series]]


def get_group_values(panel: Panel) -> dict[str, dict[str, Any]]:
    """Return the id and hierarchy columns of `panel` in the form of `PanelInputs.group_values`."""
    return {name: dict(zip(panel.ids, values, strict=True)) for name, values in panel.keys.items()}
