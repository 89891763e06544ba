"""A run's last windows as inputs of an exported model, with the run's own forecast as the expected output."""

from dataclasses import dataclass, replace

import numpy as np

from forecaster.core.forecast import expand_level_axis
from forecaster.core.future_covariates import gather_future_values
from forecaster.core.panel import Origins, Panel
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.windows import get_history_values
from forecaster.models.wrappers.cold_start import get_cold_start_length
from forecaster.models.wrappers.log_transform import LogTransformModel
from forecaster.neural.export.specification import ExportSpecification, InputSource
from forecaster.pipeline.model_export.specification import get_network
from forecaster.pipeline.predictor import Predictor

MAX_SERIES = 64


@dataclass(frozen=True)
class ExportSample:
    inputs: dict[str, np.ndarray]
    outputs: list[np.ndarray]
    typical_magnitude: np.ndarray
    """The magnitude of each series, shape [window, 1, target]. It is the denominator for forecasts near 0."""

    def compute_max_relative_difference(self, outputs: list[np.ndarray]) -> float:
        """Return the largest difference of `outputs` from the expected ones, relative to those. NaN if any is NaN."""
        differences = [
            (
                np.abs(actual - expected)
                / np.maximum(np.abs(expected), expand_level_axis(self.typical_magnitude, expected))
            ).max()
            for actual, expected in zip(outputs, self.outputs, strict=True)
        ]
        return float(np.max(differences))


def build_export_sample(
    predictor: Predictor, panel: Panel, origins: Origins, specification: ExportSpecification
) -> ExportSample:
    """Build a sample of at most `MAX_SERIES` windows. `origins` has one origin per series of `specification`."""
    experiment = predictor.experiment
    model = predictor.model
    log_transform = specification.log_transform
    # An exported model receives future covariates directly, so drop vintages for the run to read the same values.
    panel = replace(panel, vintage_tables=())
    has_enough_rows = origins.rows + 1 >= max(get_cold_start_length(experiment), specification.shape.n_steps)
    series_indices = np.flatnonzero(has_enough_rows | ~has_enough_rows.any())
    series_indices = series_indices[:: -(-len(series_indices) // MAX_SERIES)]
    origins = origins[series_indices]
    starts = np.array(panel.lengths)
    stops = np.zeros(len(panel.ids), int)
    starts[origins.series] = origins.rows + 1 - specification.shape.n_steps - experiment.primary_cycle
    stops[origins.series] = origins.rows + 1 + specification.last_step
    sample_panel = panel.slice_rows(0, stops)
    transformed_panel = model.transform_panel(sample_panel) if isinstance(model, LogTransformModel) else sample_panel
    encoded_panel = get_network(predictor).encoder.encode(transformed_panel, None, specification.last_step, starts)

    inputs = _build_inputs(encoded_panel, sample_panel, origins, series_indices, specification) | {
        "series": series_indices
    }
    if isinstance(model, LogTransformModel) and specification.variance_input:
        inputs[specification.variance_input.name] = model.estimate_variance(transformed_panel, origins)[:, 0]
    outputs = [predictor.predict(panel, origins).points]
    if specification.quantiles:
        quantiles = (
            predictor.predict_raw(panel, origins, specification.last_step).slice_steps(specification.gap).quantiles
        )
        assert quantiles is not None
        lower, upper = specification.bounds[:, series_indices, None, :, None]
        outputs.append(np.clip(quantiles, lower, upper))
    center = encoded_panel.offset[origins.series, None]
    magnitude = np.maximum(
        np.abs(inputs["history"]).mean(axis=1, keepdims=True), np.exp(center) if log_transform else np.abs(center)
    )
    typed_inputs = {tensor.name: inputs[tensor.name].astype(tensor.dtype) for tensor in specification.inputs}
    return ExportSample(typed_inputs, outputs, np.where(magnitude > 0, magnitude, 1))


def _build_inputs(
    encoded_panel: EncodedPanel,
    sample_panel: Panel,
    origins: Origins,
    series_indices: np.ndarray,
    specification: ExportSpecification,
) -> dict[str, np.ndarray]:
    """Build inputs from raw values, so that a wrong scaler is detected. Only missing values come from the encoding."""
    shape = specification.shape
    spans = encoded_panel.get_spans(origins)
    log_transform = specification.log_transform

    def slice_windows(values: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [
                get_history_values(np, values, spans, shape),
                gather_future_values(np, values, spans, specification.last_step)[0],
            ],
            axis=1,
        )

    def unscale_channels(source: InputSource, channels: np.ndarray) -> np.ndarray:
        assert source.scaler is not None
        offset, scale = source.scaler[:, series_indices % source.scaler.shape[1], None]
        return np.asarray(channels * scale + offset)

    values = slice_windows(encoded_panel.values)
    imputed_targets = unscale_channels(specification.history, values[:, :, : shape.n_targets])
    targets = _fill_missing(
        slice_windows(sample_panel.targets),
        np.exp(imputed_targets) - log_transform.shift if log_transform else imputed_targets,
    )
    inputs = {"history": targets[:, : shape.n_steps]}
    for sources, channels in [
        ([*specification.past, *specification.future], values[:, :, shape.n_targets :]),
        (specification.static, encoded_panel.static[origins.series, None]),
    ]:
        for source in sources:
            tensor = source.tensor
            input_values = channels[:, :, : source.channel_count]
            channels = channels[:, :, source.channel_count :]
            if tensor.labels:
                input_values = np.where(input_values.any(axis=2), input_values.argmax(axis=2), -1)
            elif source.column is not None:
                column = source.column
                raw_values = (
                    slice_windows(sample_panel.covariates[column])
                    if tensor.shape
                    else sample_panel.static[column][origins.series, None]
                )
                input_values = _fill_missing(raw_values, unscale_channels(source, input_values)[:, :, 0])
            inputs[tensor.name] = input_values[:, : tensor.shape[0]] if tensor.shape else input_values[:, 0]
    return inputs


def _fill_missing(values: np.ndarray, fallback_values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), fallback_values, values)
