"""The numeric form of a panel that models read: scaled channels, and their values as of each origin."""

from dataclasses import dataclass, replace

import numpy as np

from forecaster.core.future_covariates import get_origin_spans, get_vintage_values
from forecaster.core.panel import Origins, Panel, find_series_indices
from forecaster.features.saturation import saturate_values
from forecaster.features.windows import Windows, WindowShape, extract_windows, get_history_rows

MAX_SCALED_VALUE = 1e30


@dataclass(frozen=True)
class EncodedPanel:
    """The output of `PanelEncoder.encode`. Rows are the flat rows of `panel`."""

    values: np.ndarray
    """[row, channel]: the targets, then past covariates, then future and calendar covariates."""
    labels: np.ndarray
    """[row, target], NaN where missing."""
    static: np.ndarray
    panel: Panel
    n_future: int
    calendar_channel_range: tuple[int, int]
    """The (start, stop) indices of the calendar's sine and cosine channels."""
    offset: np.ndarray
    scale: np.ndarray
    """[series, target], like `offset`. `value * scale + offset` is in the original units."""
    channel_names: list[str]
    """The source column of each channel."""
    vintage_scalers: np.ndarray
    """[(offset, scale), series, vintage covariate]"""
    vintage_saturation_limits: np.ndarray | None = None
    """[(low, high, width), vintage covariate]. None disables saturation."""
    is_for_training: bool = False
    """Where no vintage exists, training uses the row's own value, and a forecast uses the origin's value."""
    vintage_limits: tuple[np.ndarray | float, np.ndarray | float] = (-MAX_SCALED_VALUE, MAX_SCALED_VALUE)

    @property
    def vintage_channels(self) -> list[int]:
        """The channels of covariates with vintages, whose future values depend on the origin."""
        return list(map(self.channel_names.index, self.panel.vintage_covariates))

    def get_vintage_values(self, rows: np.ndarray, origin_rows: np.ndarray) -> np.ndarray:
        """Return the scaled vintage channels as of each origin.

        Args:
            rows: The flat rows to read.
            origin_rows: Flat origin rows of the same series, broadcastable against `rows`.
        Returns:
            Shape [..., vintage channel].
        """
        series = find_series_indices(self.offsets, origin_rows)
        first_rows = self.offsets[series]
        (offset, scale) = self.vintage_scalers[:, series]
        scaled_values = (
            get_vintage_values(self.panel, series, rows - first_rows, origin_rows - first_rows) - offset
        ) / scale
        if self.vintage_saturation_limits is not None:
            scaled_values = saturate_values(np, scaled_values, self.vintage_saturation_limits)
        fallback_rows = np.minimum(rows, self.offsets[series + 1] - 1 if self.is_for_training else origin_rows)
        has_vintage = (rows > origin_rows)[..., None] & ~np.isnan(scaled_values)
        fallback_values = self.values[fallback_rows[..., None], self.vintage_channels]
        return np.where(has_vintage, np.clip(scaled_values, *self.vintage_limits), fallback_values).astype(np.float32)

    def get_future_values(self, rows: np.ndarray, origin_rows: np.ndarray | None = None) -> np.ndarray:
        """Return the future-covariate channels as of each origin.

        Args:
            rows: The flat rows to read.
            origin_rows: Flat origin rows, broadcastable against `rows`; None to ignore vintages.
        Returns:
            Shape [..., future channel].
        """
        future_values = self.values[rows, -self.n_future :]
        if self.vintage_channels and origin_rows is not None:
            future_values[..., np.array(self.vintage_channels) - len(self.channel_names)] = self.get_vintage_values(
                rows, origin_rows
            )
        return np.asarray(future_values)

    def build_windows(
        self, spans: np.ndarray, shape: WindowShape, targets: np.ndarray | None = None, step_offset: int = 0
    ) -> Windows:
        """Extract the model inputs of each origin, with the vintages that were available at it.

        Args:
            spans: Shape [window, 4], from `get_spans`.
            shape: The window dimensions.
            targets: Shape [window, n_steps, target]. Replaces the target history in a recursive forecast.
            step_offset: The number of steps after the origin at which each input window ends.
        Returns:
            One window per span.
        """
        origin_rows = spans[:, :1]
        shifted_spans = spans.copy()
        shifted_spans[:, 0] = np.minimum(spans[:, 0] + step_offset, spans[:, 2])
        if not self.vintage_channels:
            return extract_windows(np, self.values, self.static, shifted_spans, shape, targets)
        vintage_values = self.get_vintage_values(
            origin_rows + step_offset + np.arange(1, shape.horizon + 1), origin_rows
        )
        windows = extract_windows(np, self.values, self.static, shifted_spans, shape, targets, vintage_values)
        if step_offset:
            windows.past[:, :, self.vintage_channels] = self.get_vintage_values(
                get_history_rows(np, shifted_spans, shape), origin_rows
            )
        return windows

    @property
    def offsets(self) -> np.ndarray:
        return self.panel.offsets

    @property
    def n_targets(self) -> int:
        return int(self.labels.shape[1])

    def get_spans(self, origins: Origins, stops: np.ndarray | None = None) -> np.ndarray:
        """Locate `origins` in the flat arrays.

        Args:
            origins: The (series, row) pairs.
            stops: The exclusive end of the readable rows of each series; None for all rows.
        Returns:
            Shape [origin, 4]: its flat row, its series' first and last readable flat rows, and its series index.
        """
        return get_origin_spans(self.offsets, origins, stops)

    def subtract_from_targets(self, component: np.ndarray) -> EncodedPanel:
        """Return a copy with `component`, shape [row, target], subtracted from the target channels and the labels."""
        values = np.hstack([self.values[:, : self.n_targets] - component, self.values[:, self.n_targets :]])
        return replace(self, values=values, labels=self.labels - component)

    def clip_channels(self, low: np.ndarray, high: np.ndarray) -> EncodedPanel:
        """Return a copy whose values and vintages are clipped to `low` and `high`, both of shape [channel]."""
        values = np.clip(self.values, low, high)
        return replace(self, values=values, vintage_limits=(low[self.vintage_channels], high[self.vintage_channels]))

    def to_original_units(self, values: np.ndarray, series: np.ndarray) -> np.ndarray:
        """Invert the target scaling.

        Args:
            values: Shape [origin, step, target, output].
            series: The series index of each origin.
        Returns:
            `values` in the units of the data.
        """
        return np.asarray(values * self.scale[series, None, :, None] + self.offset[series, None, :, None])
