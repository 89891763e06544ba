"""What a step with no row means: 0, as in a list of sales, or missing, as in a logger's file.

Each series is judged by its own rows. Where series disagree, or either reading fits one, the data is refused.
"""

from typing import Literal

import numpy as np
import pandas as pd

from forecaster.core.observations import Observations, SourceRows
from forecaster.core.timeline import DAY, WEEK
from forecaster.errors import InputError, format_count, truncate_text
from forecaster.ingestion.base.heuristics import (
    MIN_EVIDENCE_ROWS,
    RARE_SHARE,
)
from forecaster.ingestion.inference.sampling import INTERVAL_TOLERANCE, MIN_EXPECTED_EVENTS, Spacing
from forecaster.ingestion.parsing.schema import DataSchema

MIN_SCATTERED_GAPS = 5
"""Fewer gaps are outages or holidays. Steps without a sale are scattered over the whole series."""
MAX_DROPOUT_RATE = 1 / 3
"""Gaps for each row. A logger seldom has more, so such measurements could be the amounts of sales."""
ABSENT_REMEDY = "Set `absent: zero` if nothing was sold or counted then, or `absent: missing` if nothing was measured."


def infer_absent(
    rows: Observations, spacing: Spacing | None, schema: DataSchema, source_name: str
) -> Literal["zero", "missing"]:
    """Return "zero" for lists of events or of counts, and "missing" for all other data.

    Args:
        rows: Source rows, or steps.
        spacing: The spacing of the source rows, or None for steps.
    Raises:
        InputError: With code `ambiguous_absent`, if both readings fit a series, or series need different ones.
    """
    if schema.experiment.aggregate not in (None, "sum") or not schema.experiment.time:
        return "missing"
    if spacing and spacing.is_event_list.all():
        return "zero"
    gap_series, gap_phases = _find_source_gaps(spacing) if spacing else _find_step_gaps(rows, schema.timeline.season)
    if not len(gap_series) and (not spacing or spacing.is_meter.all()):
        return "missing"
    rows = rows[spacing.order] if spacing else rows
    gap_counts = np.bincount(gap_series, minlength=len(rows.ids))
    # Nights and closed weekdays end at the same phase of each cycle.
    phase_counts = pd.DataFrame({"series": gap_series, "phase": gap_phases}).value_counts(sort=False)
    recurring_counts = phase_counts.groupby("series").max().reindex(range(len(rows.ids)), fill_value=0).to_numpy()
    scattered_counts = gap_counts - np.where(recurring_counts >= MIN_SCATTERED_GAPS, recurring_counts, 0)
    one_shares, may_be_zero = _classify_values(rows, schema.experiment.target[0], gap_counts, scattered_counts)
    if spacing:
        is_zero = spacing.is_event_list | ((one_shares > 0) & ~spacing.is_meter)
        is_missing = ~is_zero & spacing.is_regular & (spacing.is_meter | (scattered_counts > 0))
        is_missing &= spacing.time_counts >= MIN_EVIDENCE_ROWS
        may_be_zero &= scattered_counts > 0
    else:
        # Counts that are often 1 would often be 0 too.
        is_zero = (one_shares > RARE_SHARE) & (scattered_counts >= MIN_SCATTERED_GAPS)
        ends_early = rows.positions[rows.offsets[1:] - 1] < rows.positions.max()
        is_missing = ((gap_counts > 0) | ends_early) & ~may_be_zero & (one_shares == 0)
    is_ambiguous = is_missing if is_zero.any() else may_be_zero
    if not is_ambiguous.any():
        return "zero" if is_zero.any() else "missing"
    index = int(np.argmax(np.where(is_ambiguous, gap_counts, -1)))
    subject = f'the series "{truncate_text(rows.ids[index])}"' if schema.experiment.series else "the data"
    problem = f"{subject} has {format_count(int(gap_counts[index]), 'gap')} with no row, which could be 0 or missing."
    if is_zero.any():
        other_id = truncate_text(rows.ids[int(is_zero.argmax())])
        problem = f'a step with no row looks missing in {subject}, but looks like 0 in "{other_id}".'
    raise make_absent_error(problem, source_name)


def make_absent_error(problem: str, source_name: str, remedy: str = ABSENT_REMEDY) -> InputError:
    return InputError(problem, code="ambiguous_absent", setting="absent", location=source_name, remedy=remedy)


def _find_step_gaps(steps: Observations, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the series of each gap, and the phase of the season at which it ends."""
    gap_rows = np.flatnonzero((np.diff(steps.positions) > 1) & (np.diff(steps.series) == 0)) + 1
    return steps.series[gap_rows], steps.positions[gap_rows] % season if season > 1 else gap_rows


def _find_source_gaps(spacing: Spacing) -> tuple[np.ndarray, np.ndarray]:
    """Return the series of each gap, and the time of the day or week at which it ends."""
    units = np.where(spacing.is_regular, spacing.intervals, spacing.resolutions)[spacing.series]
    is_gap = spacing.gaps > (1 + INTERVAL_TOLERANCE) * units
    return spacing.series[is_gap], spacing.times[is_gap] % np.where(units[is_gap] < DAY, DAY, WEEK)


def _classify_values(
    rows: Observations, target: str, gap_counts: np.ndarray, scattered_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Describe each series by its values.

    Returns:
        The share of values that are 1, or 0 unless the series is of counts without their zeros; and the mask of the
        series whose gaps could be 0.
    """
    has_value = rows.has_value([target])
    values = rows.columns[target][has_value]
    series = rows.series[has_value]

    def count_rows(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(series, weights, len(gap_counts))

    row_counts = np.maximum(count_rows(None), 1)
    changes = np.abs(np.diff(values, prepend=0)) * (np.diff(series, prepend=-1) == 0)
    mean_changes = count_rows(changes) / np.maximum(count_rows(changes > 0), 1)
    # A few zeros or negative values are cancelled orders and returns.
    omits_zeros = count_rows(values <= 0) < np.minimum(np.maximum(gap_counts, 1), RARE_SHARE * row_counts)
    is_whole = count_rows(values % 1 != 0) == 0
    one_shares = (omits_zeros & is_whole) * count_rows(values == 1) / row_counts
    is_near_zero = count_rows(values <= mean_changes[series]) > RARE_SHARE * row_counts
    is_sparse = scattered_counts > np.where(is_whole, RARE_SHARE, MAX_DROPOUT_RATE) * row_counts
    has_many_gaps = omits_zeros & (scattered_counts >= MIN_SCATTERED_GAPS)
    return one_shares, ((one_shares > 0) & (gap_counts > 0)) | (has_many_gaps & (is_near_zero | is_sparse))


def reject_absent_last_day(source_rows: SourceRows, source_name: str, has_own_files: bool) -> None:
    """Refuse events where a busy series that has rows on every day has none on the last: its export may be late.

    If the series come in their own files, as `has_own_files` says, it may be late by any number of days.
    """
    (rows,) = source_rows.parts
    rows = rows[(rows.positions >= source_rows.compacted_until) & (rows.weights > 0)]
    if not len(rows) or source_rows.is_last_day_cut:
        return
    days = np.searchsorted(open_days := np.sort(pd.unique(rows.times // DAY)), rows.times // DAY)
    summary = pd.Series(days).groupby(rows.series).agg(["min", "max", "nunique", "size"])
    is_late = (summary["nunique"] == summary["max"] - summary["min"] + 1) & (summary["max"] < days.max())
    is_late &= has_own_files | (summary["max"] + 1 == days.max())
    is_late &= summary["nunique"].between(MIN_EVIDENCE_ROWS, summary["size"] / MIN_EXPECTED_EVENTS)
    if is_late.any():
        last_day = open_days[summary["max"][is_late].iloc[0]].astype("M8[D]")
        raise make_absent_error(
            f'the series "{truncate_text(rows.ids[is_late.idxmax()])}" has rows on every day until {last_day}, '
            "and none after it, which could be 0 or not yet exported.",
            source_name,
            f"Set `absent: zero` if it is 0, or `as_of: {last_day}` to leave the later days out.",
        )
