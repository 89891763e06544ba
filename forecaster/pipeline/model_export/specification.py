"""Derives the pre- and post-processing of an exported network from a predictor, and lists its limitations."""

import re
from itertools import compress, repeat

import numpy as np

from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel
from forecaster.errors import format_count, format_list
from forecaster.features.holidays import count_holiday_channels
from forecaster.models.wrappers.cold_start import MIN_PEERS, get_cold_start_length
from forecaster.models.wrappers.log_transform import LogTransformModel
from forecaster.neural.export.specification import (
    ExportSpecification,
    InputSource,
    LogTransformParameters,
    TensorSpecification,
)
from forecaster.neural.network import NeuralModel
from forecaster.pipeline.predictor import Predictor


def get_network(predictor: Predictor) -> NeuralModel:
    model = predictor.model.inner if isinstance(predictor.model, LogTransformModel) else predictor.model
    assert isinstance(model, NeuralModel)
    return model


def select_export_origins(predictor: Predictor, panel: Panel) -> Origins:
    """Return the last origin of each series that has a stored scaler. Other series are rescaled for every forecast."""
    rows = panel.observed_lengths - 1
    forecast_origins = panel.forecast_origins
    rows[forecast_origins.series] = forecast_origins.rows
    return Origins(np.arange(len(rows)), rows)[
        (panel.observed_lengths > 0) & ~get_network(predictor).encoder.find_unseen_series(panel)
    ]


def build_export_specification(predictor: Predictor, panel: Panel, origins: Origins) -> ExportSpecification:
    experiment = predictor.experiment
    network = get_network(predictor)
    shape = network.shape
    encoder = network.encoder
    covariates = experiment.covariates
    series_ids = [panel.ids[series] for series in origins.series]
    window_length = shape.n_steps + experiment.max_lead
    scalers = encoder.scalers[:2, find_name_indices(series_ids, encoder.ids)]
    # In the encoder's order: the per-series scalers, then the pooled scalers of the static covariates.
    numeric_scalers = iter(
        [scalers[:, :, [column]] for column in range(shape.n_targets, scalers.shape[2])]
        + [moments[:2, None, None] for moments in encoder.pooled_scalers.T[scalers.shape[2] :]]
    )
    limits = repeat(None) if encoder.saturation_limits is None else iter(encoder.saturation_limits.T[..., None])

    def build_sources(
        kind: str, columns: list[str], tensor_shape: tuple[int, ...], time_text: str
    ) -> list[InputSource]:
        sources = []
        for column, name in zip(columns, _make_input_names(kind, columns), strict=True):
            if column not in encoder.categories:
                tensor = TensorSpecification(name, tensor_shape, f"{column}{time_text}")
                sources.append(InputSource(tensor, column, next(numeric_scalers), next(limits)))
            elif labels := tuple(encoder.categories[column]):
                sources.append(
                    InputSource(
                        TensorSpecification(
                            name, tensor_shape, f"{column}{time_text}; -1 for another category", labels
                        ),
                        column,
                    )
                )
        return sources

    past_text = f", for the {format_count(shape.n_steps, 'step')} through the origin"
    future_text = f"{past_text} and {experiment.max_lead:,} after it"
    past = build_sources("past", covariates.past, (shape.n_steps,), past_text)
    future = build_sources("future", covariates.future, (window_length,), future_text)
    holiday_channel_count = count_holiday_channels(panel.timeline, covariates)
    for name, channel_count, description in [
        ("calendar", 2 * len(covariates.calendar), f"A sine and a cosine for: {', '.join(covariates.calendar)}"),
        ("holidays", holiday_channel_count, f"The number of holidays in {covariates.holidays}"),
        (
            "like_days",
            shape.n_channels - shape.calendar_channel_range[1] - holiday_channel_count,
            "The targets on similar days of earlier years",
        ),
    ]:
        if channel_count:
            future.append(
                InputSource(TensorSpecification(name, (window_length, channel_count), f"{description}{future_text}"))
            )
    history = TensorSpecification(
        "history", (shape.n_steps, shape.n_targets), f"{', '.join(panel.target_names)}{past_text}"
    )
    return ExportSpecification(
        shape=shape,
        gap=experiment.gap,
        horizon=experiment.horizon,
        series_ids=series_ids,
        history=InputSource(history, scaler=scalers[:, :, : shape.n_targets]),
        past=past,
        future=future,
        static=build_sources("static", list(panel.static), (), ""),
        bounds=np.stack(predictor.bounds.compute_constant_limits(panel, origins))[:, :, 0],
        log_transform=_get_log_transform_parameters(predictor),
        forecasts_mean=experiment.point == "mean",
        quantiles=experiment.quantiles if shape.quantile_levels and experiment.strategy == "direct" else [],
        effects=get_network(predictor).effects,
    )


def _make_input_names(kind: str, columns: list[str]) -> list[str]:
    """Return names that Keras, TensorFlow and ONNX all preserve. Colliding names get a numeric suffix."""
    names = ["_".join([kind, *re.findall(r"[a-z0-9]+", column.lower())]) for column in columns]
    return [f"{name}__{number}" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def _get_log_transform_parameters(predictor: Predictor) -> LogTransformParameters | None:
    model = predictor.model
    experiment = predictor.experiment
    if not isinstance(model, LogTransformModel):
        return None
    bias_coefficients = (
        None
        if model.bias_coefficients is None or experiment.point != "mean"
        else model.bias_coefficients[experiment.gap :]
    )
    return LogTransformParameters(
        model.shift,
        model.floor,
        bias_coefficients if bias_coefficients is not None and bias_coefficients.any() else None,
    )


def describe_export_limitations(predictor: Predictor, panel: Panel, specification: ExportSpecification) -> list[str]:
    """Return one notice for each way in which the exported model differs from `predict`."""
    experiment = predictor.experiment
    lines = []
    if specification.quantiles:
        lines.append(
            "The quantiles are the network's own, and differ from those of `predict`, which are calibrated on errors "
            "outside the window. For those, use `forecast serve`."
        )
    elif experiment.quantiles:
        lines.append(
            "The file has no quantiles: this run's come from past errors, not from the network. For them, use "
            "`forecast serve`, or train with the pinball loss and the direct strategy."
        )
    if experiment.totals:
        lines.append("The file has no totals. Where its forecast is a mean, add up the steps.")
    has_floor, has_ceiling = np.isfinite(specification.bounds).any(axis=(1, 2))
    if experiment.bounds is None and (has_ceiling or (has_floor and experiment.non_negative is None)):
        lines.append(
            "The file keeps the bounds that the data shows so far, such as a floor of 0. `predict` drops one once a "
            "series passes it."
        )
    if predictor.bounds.detect_structural_zeros(panel):
        lines.append(
            "The file has no structural zeros: where `predict` gives 0 because a phase or a covariate's value has "
            "always meant 0, it gives the network's own forecast."
        )
    if unseen_ids := list(compress(panel.ids, get_network(predictor).encoder.find_unseen_series(panel))):
        lines.append(f"Series that had no training rows have no scaler, and are left out: {format_list(unseen_ids)}.")
    cold_start_length = get_cold_start_length(experiment)
    if predictor.uses_cold_start and panel.end_position is not None and len(panel.ids) > MIN_PEERS:
        exported_ids = set(specification.series_ids)
        if cold_start_ids := [
            name for name in compress(panel.ids, panel.observed_lengths < cold_start_length) if name in exported_ids
        ]:
            lines.append(
                f"Until a series has {cold_start_length} rows, `predict` draws on similar series, "
                f"and the file does not: {format_list(cold_start_ids)}."
            )
    if any(source.tensor.name == "like_days" for source in specification.future):
        lines.append(
            "The input like_days requires years of history. For a model without it, train with "
            "covariates.like_days: false."
        )
    return lines
