"""A chart as plain data. `matplotlib_renderer.py` draws it as an image, and `html/templates/chart.js` in a browser."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np

COLORS = {
    "actual": ("#3b4252", "#e2e6ee"),
    "naive": ("#9aa3b2", "#7d8797"),
    "blue": ("#1f6fd0", "#62a8ff"),
    "orange": ("#e0701a", "#ffa14f"),
    "green": ("#2a9463", "#4fc992"),
    "magenta": ("#b23fa6", "#e685dc"),
    "red": ("#c8313c", "#ff7880"),
    "cyan": ("#0f9bb0", "#49d0e4"),
    "brown": ("#8a6d1d", "#d2b45c"),
    "violet": ("#6a5acd", "#a89cff"),
}
"""The value of each color name in the light theme and in the dark theme."""
ACTUAL_COLOR, NAIVE_COLOR, *PALETTE = COLORS
MAX_POINTS = 1000
"""About one point per pixel of a chart's width."""
MAX_LINE_BREAKS = 30
"""Each segment is a separate matplotlib call."""
GAP_STEPS = 5
"""A line is broken at a longer gap. A weekend with two holidays is shorter."""
MarkKind = Literal["line", "dashed", "band", "dots", "bars"]


@dataclass(frozen=True)
class Mark:
    """One line, band, or set of dots or bars. `x` has numbers or datetime64."""

    kind: MarkKind
    label: str
    color: str
    """A key of `COLORS`."""
    x: np.ndarray
    y: np.ndarray
    y_upper: np.ndarray | None = None
    """With it, a "band" spans `y` to `y_upper`, and "dots" are separate vertical ranges."""
    time_zone: str | None = None
    """An IANA zone, or a UTC offset such as "+01:00". If it is set, `x` is in UTC and is displayed in that zone."""

    def __getitem__(self, index: slice | np.ndarray) -> Mark:
        return replace(
            self, x=self.x[index], y=self.y[index], y_upper=None if self.y_upper is None else self.y_upper[index]
        )

    def split_segments(self) -> list[Mark]:
        """Split the mark at its longest time gaps, and subsample it to about `MAX_POINTS` points for speed."""
        mark = self[np.isfinite(self.y)]
        block_size = -(-2 * len(mark.x) // MAX_POINTS)
        if mark.kind not in ("line", "band") or mark.x.dtype.kind != "M" or len(mark.x) < 3:
            return [mark._subsample(block_size)] if len(mark.x) else []
        steps = np.diff(mark.x).astype(float)
        longest_gaps = np.argsort(-steps, kind="stable")[:MAX_LINE_BREAKS]
        boundaries = [0, *np.sort(longest_gaps[steps[longest_gaps] > GAP_STEPS * np.median(steps)]) + 1, len(mark.x)]
        segments = []
        for start, stop in pairwise(boundaries):
            kind = "dots" if stop - start == 1 and mark.kind == "line" else mark.kind
            segments.append(
                replace(mark[start:stop], kind=kind, label="" if start else mark.label)._subsample(block_size)
            )
        return segments

    def _subsample(self, block_size: int) -> Mark:
        """Keep one or two points per block of `block_size`. A line keeps each block's minimum and maximum."""
        if block_size <= 2 or self.kind == "bars":
            return self
        starts = np.arange(0, len(self.x), block_size)
        if self.y_upper is not None:
            return replace(
                self[starts], y=np.fmin.reduceat(self.y, starts), y_upper=np.fmax.reduceat(self.y_upper, starts)
            )
        if self.kind != "dots":
            blocks = np.pad(self.y, (0, -len(self.y) % block_size), "edge").reshape(-1, block_size)
            extremes = np.array([blocks.argmin(axis=1), blocks.argmax(axis=1)])
            starts = np.unique(np.minimum(starts + extremes, len(self.y) - 1))
        return self[starts]


@dataclass(frozen=True)
class Chart:
    title: str
    marks: list[Mark] = field(default_factory=list)
    x_label: str = ""
    y_label: str = ""
    is_log_scale: bool = False
    """Applies to the y axis."""

    @property
    def time_zone(self) -> str | None:
        return self.marks[0].time_zone if self.marks else None

    @property
    def segments(self) -> list[Mark]:
        return [segment for mark in self.marks for segment in mark.split_segments()]
