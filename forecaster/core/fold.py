"""The train, validation and test row ranges of each series."""

from dataclasses import dataclass, replace

import numpy as np

from forecaster.core.panel import Panel

MAX_SMALL_PANEL_SERIES = 10


@dataclass(frozen=True)
class Fold:
    """Split boundaries as row indices within each series. Each array has shape [series], and each end is exclusive."""

    start: np.ndarray
    train_end: np.ndarray
    val_end: np.ndarray
    test_end: np.ndarray
    unclipped_ends: tuple[np.ndarray, np.ndarray] | None = None
    """`train_end` and `val_end` before clipping to the end of each series. Rolling folds shift these."""
    test_lengths: np.ndarray | None = None
    """Set by `select_fitting_rows`: the number of test rows that it removed, for a model's compute budget."""

    def get_bounds(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the row range of a split.

        Args:
            split: "train", "val" or "test".
        Returns:
            The start rows and the exclusive stop rows, each of shape [series] and clipped at 0.
        """
        boundaries = (self.start, self.train_end, self.val_end, self.test_end)
        index = ("train", "val", "test").index(split)
        return np.maximum(boundaries[index], 0), np.maximum(boundaries[index + 1], 0)

    def count_rows(self, split: str) -> int:
        """Return the row count of `split` ("train", "val" or "test"), summed over all series."""
        starts, stops = self.get_bounds(split)
        return int(np.maximum(stops - starts, 0).sum())

    @property
    def training_lengths(self) -> np.ndarray:
        """The training row count of each series that has training rows."""
        starts, stops = self.get_bounds("train")
        return np.asarray((stops - starts)[stops > starts])

    @property
    def has_many_series(self) -> bool:
        """Whether the number of series is large enough to compensate for short histories."""
        return len(self.training_lengths) > MAX_SMALL_PANEL_SERIES

    def extend_validation(self, step_count: int) -> Fold:
        """Move the last `step_count` training rows of each series to its validation split.

        A series without validation rows, or with at most 1.5 * `step_count` training rows, is unchanged.
        """
        has_enough_rows = (self.val_end > self.train_end) & (
            self.train_end - np.maximum(self.start, 0) > 1.5 * step_count
        )
        return replace(self, train_end=self.train_end - step_count * has_enough_rows)

    def select_fitting_rows(self, panel: Panel) -> tuple[Panel, Fold]:
        """Select the training and validation rows, which are the only rows that fitting receives.

        Args:
            panel: The panel that this fold indexes.
        Returns:
            The sliced panel, and this fold reindexed to it with an empty test split.
        """
        start = np.clip(self.start, 0, np.maximum(self.train_end, 0))
        stops = np.minimum(self.val_end, panel.observed_lengths)
        if panel.levels and self.unclipped_ends:
            # A bottom-level series whose observations have stopped still contributes to its aggregates.
            stops = np.minimum(self.unclipped_ends[1], panel.lengths)
        fitting_panel = panel.slice_rows(start, stops)
        train_end = np.minimum(self.train_end - start, fitting_panel.observed_lengths)
        test_starts, test_stops = self.get_bounds("test")
        lengths = fitting_panel.observed_lengths
        return fitting_panel, Fold(
            np.zeros_like(start), train_end, lengths, lengths, test_lengths=np.maximum(test_stops - test_starts, 0)
        )

    def select_series(self, series_mask: np.ndarray) -> Fold:
        """Return the fold of the series that `series_mask`, shape [series], selects."""
        return Fold(
            self.start[series_mask],
            self.train_end[series_mask],
            self.val_end[series_mask],
            self.test_end[series_mask],
            test_lengths=None if self.test_lengths is None else self.test_lengths[series_mask],
        )

    def keep_longest_series(self) -> Fold:
        """Return a copy in which only the series with the most training rows has a training split."""
        return replace(
            self,
            train_end=np.where(np.arange(len(self.start)) == np.argmax(self.train_end - self.start), self.train_end, 0),
        )

    @staticmethod
    def from_boundaries(start: np.ndarray, train_end: np.ndarray, val_end: np.ndarray, test_end: np.ndarray) -> Fold:
        """Build a fold whose `train_end` and `val_end` are clipped to `test_end`. Each array has shape [series]."""
        clipped_val_end = np.minimum(val_end, test_end)
        return Fold(start, np.minimum(train_end, clipped_val_end), clipped_val_end, test_end, (train_end, val_end))

    @staticmethod
    def from_all_rows(panel: Panel) -> Fold:
        """Build a fold that trains on every observed row of `panel`."""
        return Fold(
            np.zeros_like(panel.observed_lengths),
            panel.observed_lengths,
            panel.observed_lengths,
            panel.observed_lengths,
        )
