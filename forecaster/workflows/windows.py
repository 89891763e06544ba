"""A network's training arrays, for use with the caller's own `model.fit`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from forecaster.config.load import ConfigLike, Overrides
from forecaster.config.options import Mlp
from forecaster.config.registry import get_model_entry
from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.fold import Fold
from forecaster.core.labels import parse_time_labels
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.encoding import PanelEncoder
from forecaster.features.windows import extract_labels
from forecaster.ingestion.sources.files import DataLike
from forecaster.jobs.planning import load_requested_config, make_plan
from forecaster.models.regression.window_model import build_window_shape
from forecaster.models.wrappers.log_transform import apply_log_transform, compute_shift_and_floor
from forecaster.splitting.origins import select_scored_origins, select_training_origins, select_validation_origins

MAX_WINDOW_VALUES = 1_000_000_000


class WindowArrays(tuple[np.ndarray, np.ndarray]):
    """Unpacks as `x, y`: [window, n_steps, channel] and [window, horizon, target], in the same scale."""

    future: np.ndarray
    """Shape [window, step, future channel], starting at the step after the origin."""
    static: np.ndarray
    series: np.ndarray
    origins: pd.Index
    """The time of each window's last input."""
    times: np.ndarray
    """The times of the labels, shape [window, horizon]."""
    offset: np.ndarray
    scale: np.ndarray
    """Shape [window, 1, target], like `offset`."""
    log_shift: np.ndarray | None

    @property
    def x(self) -> np.ndarray:
        return self[0]

    @property
    def y(self) -> np.ndarray:
        return self[1]

    def in_units(self, predicted: np.ndarray) -> np.ndarray:
        """Invert the scaling of `predicted`, which has the size of `y`, and return it in the data's units."""
        values = np.reshape(predicted, self.y.shape) * self.scale + self.offset
        return np.asarray(values if self.log_shift is None else np.exp(values) - self.log_shift)

    def __repr__(self) -> str:
        return f"WindowArrays(x={self.x.shape}, y={self.y.shape})"


@dataclass(frozen=True, repr=False)
class WindowSet:
    """The `train`, `val` and `test` windows. Each split is built on first access."""

    _experiment: ResolvedExperiment
    _encoded_panel: EncodedPanel
    _fold: Fold
    _log_shift: np.ndarray | None
    _keep_gaps: bool

    def __repr__(self) -> str:
        return f"WindowSet(n_steps={self._experiment.n_steps}, channels={self.channels}, targets={self.targets})"

    @property
    def channels(self) -> list[str]:
        """The source column of each channel of `x`. The channels of `future` are last."""
        return self._encoded_panel.channel_names

    @property
    def targets(self) -> list[str]:
        return self._experiment.target

    @cached_property
    def train(self) -> WindowArrays:
        return self._build_arrays("train", select_training_origins(self._fold, self._experiment))

    @cached_property
    def val(self) -> WindowArrays:
        return self._build_arrays(
            "val",
            select_validation_origins(self._fold, build_window_shape(self._experiment, self._encoded_panel).horizon),
        )

    @cached_property
    def test(self) -> WindowArrays:
        return self._build_arrays(
            "test", select_scored_origins(self._encoded_panel.panel, self._fold, "test", self._experiment)
        )

    def _build_arrays(self, split: str, origins: Origins) -> WindowArrays:
        encoded_panel = replace(self._encoded_panel, is_for_training=split != "test")
        shape = build_window_shape(self._experiment, encoded_panel)
        panel = encoded_panel.panel
        # Exclude series without training rows: their scaler would be fitted on their own later rows.
        origins = origins[self._fold.train_end[origins.series] > 0]
        gap = min(self._experiment.gap, shape.horizon - 1)
        if (value_count := len(origins) * (shape.n_steps + shape.horizon) * shape.n_channels) > MAX_WINDOW_VALUES:
            raise InputError(
                f"The {split} windows have {value_count:,} values, and the maximum is {MAX_WINDOW_VALUES:,}. "
                f"Lower n_steps or split.{split}."
            )
        labels, is_observed = extract_labels(
            np, encoded_panel.labels, encoded_panel.get_spans(origins, self._fold.get_bounds(split)[1]), shape.horizon
        )
        is_kept = (np.any if self._keep_gaps else np.all)(is_observed[:, gap:], axis=(1, 2))
        origins = origins[is_kept]
        labels = np.where(is_observed, labels, np.nan)[is_kept, gap:]
        batch = encoded_panel.build_windows(encoded_panel.get_spans(origins), shape)
        arrays = WindowArrays((batch.past, (labels - batch.level) / batch.scale))
        arrays.future = batch.future
        arrays.static = batch.static
        arrays.log_shift = self._log_shift
        scale = encoded_panel.scale[origins.series, None]
        offset = encoded_panel.offset[origins.series, None]
        arrays.scale = batch.scale * scale
        arrays.offset = batch.level * scale + offset
        steps = np.arange(gap, shape.horizon) + 1
        label_rows = Origins(np.repeat(origins.series, len(steps)), (origins.rows[:, None] + steps).ravel())
        arrays.series = np.array(panel.ids, object)[origins.series]
        arrays.origins = _get_times(panel, origins)
        arrays.times = _get_times(panel, label_rows).to_numpy().reshape(-1, len(steps))
        return arrays


def _get_times(panel: Panel, rows: Origins) -> pd.Index:
    return parse_time_labels(pd.Series(panel.format_times(rows)), panel.timeline.display_zone)


def windows(
    config: ConfigLike, data: DataLike | None = None, *, overrides: Overrides = (), keep_gaps: bool = False
) -> WindowSet:
    """Split, scale and window the data for the config's network, or for an MLP if it names no network.

    Args:
        config: A YAML file or a dictionary.
        data: A DataFrame or a file that replaces the config's dataset.
        overrides: Settings to change, by dotted path.
        keep_gaps: Whether to keep windows with missing labels. These are NaN, where training masks the loss.
    Returns:
        The windows of each split.
    """
    loaded_config = load_requested_config(config, overrides)
    if (
        not (entry := get_model_entry(loaded_config.experiment.model)).capabilities.uses_windows
        or entry.capabilities.has_members
    ):
        loaded_config = replace(
            loaded_config, experiment=loaded_config.experiment.copy_with_changes(model=Mlp(type="mlp"))
        )
    plan = make_plan(loaded_config, data)
    experiment = plan.resolved
    panel = plan.panel
    fold = plan.fold
    shift = None
    start = np.clip(fold.start, 0, np.maximum(fold.train_end, 0))
    panel = panel.slice_rows(start, panel.lengths)
    fold = Fold(np.zeros_like(start), fold.train_end - start, fold.val_end - start, fold.test_end - start)
    if experiment.transform == "log":
        shift, floor = compute_shift_and_floor(panel.slice_rows(0, fold.train_end))
        panel = apply_log_transform(panel, shift, floor)
    encoder = PanelEncoder.fit(panel.slice_rows(0, fold.train_end), experiment)
    return WindowSet(experiment, encoder.encode(panel), fold, shift, keep_gaps)
