"""Rolling means over arbitrary row ranges, each computed in constant time from prefix sums."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class PrefixSums:
    """Cumulative sums and counts of the non-NaN values of a flat array.

    The sums restart at each series, so neither another series nor a later row affects a mean, even through rounding.
    """

    totals: np.ndarray
    counts: np.ndarray

    @staticmethod
    def from_values(values: np.ndarray, offsets: np.ndarray) -> PrefixSums:
        """Accumulate `values`, shape [row]. `offsets` holds each series' first flat row, then the row count."""
        is_observed = ~np.isnan(values)
        totals = np.where(is_observed, values, 0).astype(np.float64)
        lengths = np.diff(offsets)
        # Adjacent series of equal length are accumulated as the rows of one matrix.
        for first, stop in pairwise([*np.flatnonzero(np.diff(lengths, prepend=-1)).tolist(), len(lengths)]):
            matrix = totals[offsets[first] : offsets[stop]].reshape(stop - first, lengths[first])
            np.add.accumulate(matrix, axis=1, out=matrix)
        return PrefixSums(totals, np.append(0, np.cumsum(is_observed, dtype=np.int32)))

    def compute_mean(self, last_rows: np.ndarray, length: np.ndarray | int, first_rows: np.ndarray) -> np.ndarray:
        """Average the non-NaN values in the `length` flat rows that end at `last_rows`, inclusive.

        Rows before `first_rows` are excluded. The result is NaN where the range has no value.
        """
        start = np.maximum(last_rows + 1 - length, first_rows)
        stop = np.maximum(last_rows + 1, start)
        count = self.counts[stop] - self.counts[start]
        total = self.totals[stop - 1] - self.totals[start - 1] * (start > first_rows)
        return np.asarray(total / np.where(count > 0, count, np.nan), np.float32)


def get_values_or_nan(values: np.ndarray, rows: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
    """Return `values[rows]`, with NaN where `rows` is before `first_rows`."""
    return np.where(rows >= first_rows, values[np.maximum(rows, first_rows)], np.float32(np.nan))


def compute_nan_mean(arrays: list[np.ndarray]) -> np.ndarray:
    """Average `arrays` elementwise, ignoring NaN. The result is NaN where all of them are NaN."""
    counts = np.sum([~np.isnan(array) for array in arrays], axis=0, dtype=np.float32)
    return np.asarray(np.nansum(arrays, axis=0) / np.where(counts > 0, counts, np.float32(np.nan)))
