"""Turns the `split` and `backtest` settings into folds."""

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.fold import Fold
from forecaster.core.panel import Panel
from forecaster.errors import make_setting_error
from forecaster.ingestion.timestamps.grid_alignment import parse_position
from forecaster.splitting.origins import select_scored_origins

DEFAULT_SPLIT_FRACTION = 0.15
TARGET_VALIDATION_ORIGINS = 400
SplitSize = int | float | str


def make_fold(panel: Panel, experiment: Experiment) -> tuple[Fold, Experiment]:
    """Split each series into training, validation and test rows.

    Args:
        panel: The data to split.
        experiment: Supplies the `split` settings.
    Returns:
        The holdout fold, and the experiment with the split defaults filled in.
    Raises:
        InputError: If the splits overlap, exceed the data, or leave nothing to train on or score.
    """
    split = experiment.split
    boundaries = _SplitBoundaries(panel, experiment)
    observed_lengths = panel.observed_lengths
    if isinstance(split.train, int | float) and (split.val is None or split.test is None):
        start = np.zeros_like(observed_lengths)
        train_end, val_end = boundaries.find_ends_from_train_size(split.train)
    else:
        test_size = _choose_default_fraction(experiment, boundaries.total_steps) if split.test is None else split.test
        val_end = boundaries.find_start("test", test_size, observed_lengths, boundaries.end_rows)
        val_size = split.val
        pre_test_fold = Fold.from_boundaries(np.zeros_like(observed_lengths), val_end, val_end, observed_lengths)
        if (
            val_size is None
            and pre_test_fold.count_rows("train")
            and (isinstance(test_size, int) or pre_test_fold.has_many_series)
        ):
            val_size = _choose_validation_steps(experiment, pre_test_fold)
        val_size = _choose_default_fraction(experiment, boundaries.total_steps) if val_size is None else val_size
        train_end = boundaries.find_start(
            "val", val_size, val_end, boundaries.end_rows - test_size if isinstance(test_size, int) else val_end
        )
        train_takes_remainder = (
            split.train is None
            or sum(size for size in (split.train, val_size, test_size) if isinstance(size, float)) > 0.999
        )
        start = (
            np.zeros_like(observed_lengths)
            if train_takes_remainder
            else boundaries.find_start("train", split.train or 0, train_end, train_end)
        )
        split = split.copy_with_changes(val=val_size, test=test_size)
    if (train_end > val_end).all() or (val_end > boundaries.end_rows).all():
        raise make_setting_error(
            "split", f"The parts of split overlap or exceed the {boundaries.total_steps:,} steps of data. Shorten one."
        )
    fold = Fold.from_boundaries(start, train_end, val_end, observed_lengths)
    check_fold(fold, experiment)
    experiment = experiment.copy_with_changes(split=split.copy_with_defaults(stride=experiment.stride))
    if split.origin_at and fold.count_rows("test") and not len(select_scored_origins(panel, fold, "test", experiment)):
        raise make_setting_error(
            "split.origin_at", f'No test row falls at "{split.origin_at}". Choose another origin_at.'
        )
    return fold, experiment


class _SplitBoundaries:
    """Converts split sizes to row boundaries. Counts apply per series; fractions cut all series at the same time."""

    def __init__(self, panel: Panel, experiment: Experiment) -> None:
        self.panel = panel
        self.experiment = experiment
        self.first_position = int(panel.start_positions.min())
        self.total_steps = int((panel.start_positions + panel.observed_lengths).max()) - self.first_position
        self.end_rows = self.first_position + self.total_steps - panel.start_positions
        """Per series, the row index at which the latest series ends."""

    def count_steps(self, size: int | float) -> int:
        return size if isinstance(size, int) else max(1, round(size * self.total_steps))

    def _is_per_series(self, size: int | float) -> bool:
        """Whether `size` is counted per series. Never where an aggregate or a successor has the rows of others."""
        panel = self.panel
        has_borrowed_rows = panel.lifetimes and (panel.lifetimes.starts > panel.start_positions).any()
        return isinstance(size, int) and not (panel.levels or has_borrowed_rows)

    def find_start(
        self, split_name: str, size: SplitSize, series_end: np.ndarray, shared_end: np.ndarray
    ) -> np.ndarray:
        """Return each series' first row of a split, given its `size` as a count, fraction or date, and its end."""
        if not isinstance(size, str):
            return (series_end if self._is_per_series(size) else shared_end) - self.count_steps(size)
        position = parse_position(size, self.panel.timeline, self.experiment.read, round_up=True)
        if position is None or (split_name != "train" and not 0 < position - self.first_position < self.total_steps):
            first_time, last_time = self.panel.timeline.format_positions(
                self.first_position + np.array([0, self.total_steps - 1])
            )
            raise make_setting_error(
                f"split.{split_name}",
                f'split.{split_name} is "{size}". Give a time between {first_time} and {last_time}.',
            )
        return np.asarray(position - self.panel.start_positions)

    def find_ends_from_train_size(self, train_size: int | float) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of training and validation when `train_size` is set and a later split takes the remainder."""
        split = self.experiment.split
        observed_lengths = self.panel.observed_lengths
        first, end = (
            (np.zeros_like(observed_lengths), observed_lengths)
            if self._is_per_series(train_size)
            else (self.end_rows - self.total_steps, self.end_rows)
        )
        train_end = first + self.count_steps(train_size)
        if split.test is not None:
            return train_end, self.find_start("test", split.test, observed_lengths, self.end_rows)
        if isinstance(split.val, str):
            raise make_setting_error(
                "split.val", "split.val is a date, so it ends the training rows. Give split.test too."
            )
        return train_end, (train_end + end) // 2 if split.val is None else train_end + self.count_steps(split.val)


def _choose_default_fraction(experiment: Experiment, total_steps: int) -> float | int:
    """Return `DEFAULT_SPLIT_FRACTION`, or more if that would not hold one full forecast; 0 for very short data."""
    if total_steps < 5 or total_steps < 3 * (experiment.gap + 1):
        return 0
    return max(
        DEFAULT_SPLIT_FRACTION,
        round(min(experiment.max_lead, max(total_steps // 4, experiment.gap + 1)) / total_steps, 9),
    )


def _choose_validation_steps(experiment: Experiment, pre_test_fold: Fold) -> int:
    """Return the default validation length in whole horizons. With many series, few horizons suffice."""
    lengths = pre_test_fold.training_lengths
    median_length = int(np.median(lengths))
    horizon = experiment.horizon
    steps = DEFAULT_SPLIT_FRACTION * median_length
    if pre_test_fold.has_many_series:
        steps = min(steps, -(-TARGET_VALIDATION_ORIGINS // len(lengths)) * horizon)
    steps = min(max(1, round(steps / horizon)) * horizon + experiment.gap, median_length // 3)
    return steps if steps > experiment.gap and median_length >= 5 else 0


def check_fold(fold: Fold, experiment: Experiment) -> None:
    """Raise `InputError` if `fold` has no training rows, or a split that is no longer than the gap."""
    if not fold.count_rows("train"):
        raise make_setting_error(
            "split", "The split leaves no rows to train on. Lower split.val, split.test or the folds."
        )
    for split in ("val", "test"):
        starts, stops = fold.get_bounds(split)
        if 0 < (stops - starts).max() <= experiment.gap:
            raise make_setting_error(
                f"split.{split}", f"split.{split} is no longer than gap, so nothing is scored. Lengthen it."
            )


def make_rolling_folds(panel: Panel, holdout: Fold, experiment: Experiment) -> list[Fold]:
    """Make the folds of a backtest.

    Args:
        panel: The data to split.
        holdout: The fold from `make_fold`.
        experiment: Supplies the `backtest` settings.
    Returns:
        Folds with consecutive test periods, oldest first, that cover the test rows of `holdout`.
    """
    settings = experiment.backtest
    stride = experiment.stride
    observed_lengths = panel.observed_lengths
    train_end, val_end = holdout.unclipped_ends or (holdout.train_end, holdout.val_end)
    test_length = int((observed_lengths - val_end).max())
    if not test_length and not settings.size:
        raise make_setting_error("split.test", "A backtest needs test rows. Set split.test or backtest.size.")
    fold_size = settings.size or max(test_length // settings.folds // stride * stride, experiment.max_lead)
    # If the test rows are too few for all folds, the first folds start before them.
    steps_before_test = (
        settings.folds * fold_size - test_length
        if settings.size
        else max(0, settings.folds + -test_length // fold_size) * fold_size
    )
    slide_steps = fold_size if settings.window == "sliding" else 0
    start = np.maximum(holdout.start - max(steps_before_test, 0), np.minimum(holdout.start, 0))
    folds = []
    for index in range(settings.folds):
        shift = index * fold_size - steps_before_test
        is_last = index == settings.folds - 1
        test_end = observed_lengths if is_last else np.minimum(val_end + shift + fold_size, observed_lengths)
        fold_start = start + index * slide_steps if slide_steps else holdout.start
        folds.append(Fold.from_boundaries(fold_start, train_end + shift, val_end + shift, test_end))
        check_fold(folds[-1], experiment)
    return folds
