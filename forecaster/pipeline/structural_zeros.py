"""Detects structural zeros: groups of steps, such as Sundays, that are 0 while their series is otherwise seldom 0.

Each row is tested on the rows up to it. A future step is a structural zero if the last observed row of its group
passed, so the first non-zero value of a group ends its structural zeros.
"""

from dataclasses import dataclass

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.panel import Origins, Panel, find_series_indices
from forecaster.models.parallel import list_series_blocks
from forecaster.pipeline.step_groupings import NO_GROUP, Grouping, PhaseGrouping, list_groupings

SIGNIFICANCE_LEVEL = 1e-4
"""For all groups of a grouping together. It is low because a panel has thousands of series, and a false zero has no
interval. Five closed Sundays, or five nights, reach it."""
MIN_RUN_LENGTH = 3
"""The number of successive zeros in a group from which they are tested, and are no longer control rows."""
MAX_CONTROL_ZERO_FRACTION = 0.25
"""Above this, runs of `MIN_RUN_LENGTH` zeros are common, so the control rows would understate the rate of zeros."""
BLOCK_ROW_COUNT = 250_000
"""Series are tested in blocks of about this many rows, which bounds the memory."""


@dataclass(frozen=True)
class StructuralZeros:
    """The structural zeros of one panel."""

    row_mask: np.ndarray
    """The rows that passed the test, shape [row, target]."""
    transitions: dict[tuple[Grouping, int], np.ndarray]
    """By grouping and target index, the sorted `_encode_rows` codes at which a group alternately starts and stops being
    a structural zero."""

    @staticmethod
    def detect(experiment: Experiment, panel: Panel) -> StructuralZeros:
        row_mask = np.zeros(panel.targets.shape, bool)
        groupings = list_groupings(experiment, panel.timeline, includes_season=True)
        transitions = dict[tuple[Grouping, int], list[np.ndarray]]()
        for series in list_series_blocks(panel.offsets, BLOCK_ROW_COUNT) if groupings else ():
            block = panel.slice_series(series)
            first_row = panel.offsets[series.start]
            for target in np.flatnonzero((block.targets == 0).sum(axis=0) >= MIN_RUN_LENGTH).tolist():
                values = block.targets[:, target]
                for grouping, runs, is_significant in _test_groupings(block, values, groupings):
                    row_mask[first_row + runs.rows[is_significant], target] = True
                    groups, rows = runs.find_transitions(is_significant)
                    transitions.setdefault((grouping, target), []).append(_encode_rows(groups, first_row + rows))
        return StructuralZeros(row_mask, {key: np.sort(np.concatenate(codes)) for key, codes in transitions.items()})

    def flag_future_steps(self, panel: Panel, origins: Origins, step_count: int) -> np.ndarray:
        """Return a mask, shape [origin, step, target], of the structural zeros after `origins`."""
        is_zero = np.zeros((len(origins), step_count, self.row_mask.shape[1]), bool)
        origin_rows = np.minimum(panel.get_flat_rows(origins), panel.offsets[origins.series + 1] - 1)[:, None]
        for (grouping, target), transitions in self.transitions.items():
            codes = _encode_rows(grouping.label_future_steps(panel, origins, step_count), origin_rows)
            is_zero[..., target] |= np.searchsorted(transitions, codes, "right") % 2 == 1
        return np.asarray(is_zero & (origins.rows >= 0)[:, None, None])

    def count_covariate_groups(self, panel: Panel) -> np.ndarray:
        """Return, with shape [series], how often a covariate's value has become a structural zero."""
        counts = np.zeros(len(panel.ids), int)
        for (grouping, _), codes in self.transitions.items():
            if not isinstance(grouping, PhaseGrouping):
                counts += np.bincount(find_series_indices(panel.offsets, codes[::2] % 2**32), minlength=len(counts))
        return counts


def _encode_rows(groups: np.ndarray, flat_rows: np.ndarray) -> np.ndarray:
    """Return int64 codes that sort by group and then by row."""
    return np.asarray((groups.astype(np.int64) << 32) + flat_rows)


@dataclass(frozen=True)
class ZeroRuns:
    """The observed rows of a grouping, sorted by group and then by row. Each array has one value for each."""

    rows: np.ndarray
    groups: np.ndarray
    series_stops: np.ndarray
    """The flat row after the last one of the series."""
    lengths: np.ndarray
    """The number of successive zeros in the group up to the row, or 0 if its value is not 0."""
    control_starts: np.ndarray
    """The first row that the run is compared with."""

    @staticmethod
    def measure(panel: Panel, values: np.ndarray, grouping: Grouping, labels: np.ndarray) -> ZeroRuns:
        rows = np.flatnonzero(~np.isnan(values) & (labels != NO_GROUP))
        # A stable sort of 16-bit integers takes linear time.
        rows = rows[np.argsort(labels[rows].astype(np.min_scalar_type(grouping.count_groups(panel))), kind="stable")]
        groups = labels[rows]
        series_stops = panel.repeat_per_row(panel.offsets[1:])[rows]
        indices = np.arange(len(rows))
        is_zero = values[rows] == 0
        is_first = (np.diff(groups, prepend=NO_GROUP) != 0) | (np.diff(series_stops, prepend=0) != 0)
        starts_run = is_first | ~np.roll(is_zero, 1)
        run_starts = np.maximum.accumulate(indices * starts_run)
        lengths = indices - run_starts + 1
        # The zeros that precede a run's test would count as control rows for the other groups, so they are skipped.
        control_starts = rows[np.minimum(run_starts + MIN_RUN_LENGTH - 2, indices)] + 1
        if not isinstance(grouping, PhaseGrouping):
            is_always_zero = is_first[run_starts]
            # If a value has had sales, then adjacent zeros may be one stock-out, and count as one observation.
            episode_counts = np.cumsum(np.diff(rows, prepend=-1) != 1)
            lengths = np.where(is_always_zero, lengths, episode_counts - episode_counts[run_starts] + 1)
            control_starts = np.where(is_always_zero, panel.repeat_per_row(panel.offsets[:-1])[rows], control_starts)
        return ZeroRuns(rows, groups, series_stops, lengths * is_zero, control_starts)

    def test_significance(self, values: np.ndarray, is_control: np.ndarray, group_count: int) -> np.ndarray:
        """Return whether each run is too long for the rate of zeros among the control rows during it.

        The p-value is the beta-binomial probability of that many successive zeros, with a uniform prior on the rate.
        """
        from scipy.special import betaln

        candidates = np.flatnonzero(self.lengths >= MIN_RUN_LENGTH)
        starts, stops = self.control_starts[candidates], self.rows[candidates] + 1
        zero_counts, nonzero_counts = (
            counts[stops] - counts[starts] + 1
            for counts in (np.append(0, np.cumsum(is_control & mask)) for mask in (values == 0, np.abs(values) > 0))
        )
        is_seldom_zero = zero_counts <= MAX_CONTROL_ZERO_FRACTION * (zero_counts + nonzero_counts)
        candidates, zero_counts, nonzero_counts = (
            array[is_seldom_zero] for array in (candidates, zero_counts, nonzero_counts)
        )
        log_p = betaln(zero_counts + self.lengths[candidates], nonzero_counts) - betaln(zero_counts, nonzero_counts)
        is_significant = np.zeros(len(self.rows), bool)
        is_significant[candidates] = log_p < np.log(SIGNIFICANCE_LEVEL / max(group_count, 1))
        return is_significant

    def find_transitions(self, is_significant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the groups and rows at which `is_significant` changes. It becomes false at the end of each series."""
        is_last = (np.diff(self.groups, append=NO_GROUP) != 0) | (np.diff(self.series_stops, append=0) != 0)
        has_changed = is_significant != np.roll(is_significant & ~is_last, 1)
        ends_series = is_significant & is_last
        return (
            np.append(self.groups[has_changed], self.groups[ends_series]),
            np.append(self.rows[has_changed], self.series_stops[ends_series]),
        )


def _test_groupings(
    panel: Panel, values: np.ndarray, groupings: list[Grouping]
) -> list[tuple[Grouping, ZeroRuns, np.ndarray]]:
    """Test `values`, shape [row]. Return each grouping that has structural zeros, its runs and their significance."""
    is_control = np.ones(len(values), bool)
    measurements = []
    for grouping in groupings:
        labels = grouping.label_rows(panel)
        active_values = _mask_inactive_rows(panel, values, grouping)
        runs = ZeroRuns.measure(panel, active_values, grouping, labels)
        if len(candidate_rows := runs.rows[runs.lengths >= MIN_RUN_LENGTH]):
            is_control[candidate_rows] = False
            measurements.append((grouping, labels, active_values, runs))
    results = list[tuple[Grouping, ZeroRuns, np.ndarray]]()
    is_explained = np.zeros(len(values), bool)
    for grouping, labels, active_values, runs in measurements:
        # An explained zero is no evidence for a later grouping. Otherwise, an hour that has left the night would stay 0
        # on each other day of the week, and so would a Sunday on which a covariate says that the shop is open.
        if results:
            runs = ZeroRuns.measure(panel, np.where(is_explained, np.nan, active_values), grouping, labels)
        if (is_significant := runs.test_significance(active_values, is_control, grouping.count_groups(panel))).any():
            is_explained[runs.rows[is_significant]] = True
            results.append((grouping, runs, is_significant))
    return results


def _mask_inactive_rows(panel: Panel, values: np.ndarray, grouping: Grouping) -> np.ndarray:
    """Replace by NaN each zero that ends a whole cycle without a non-zero value, since it says nothing of its phase."""
    if not isinstance(grouping, PhaseGrouping):
        return values
    rows = np.arange(len(values))
    last_active_rows = np.maximum.accumulate(np.where(np.abs(values) > 0, rows, -1))
    is_active = (rows - last_active_rows < grouping.period) & (
        last_active_rows >= panel.repeat_per_row(panel.offsets[:-1])
    )
    return np.where(is_active, values, np.nan)
