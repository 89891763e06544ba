"""Training losses. `errors` is labels minus forecasts, with shape [batch, step, target, output]."""

from collections.abc import Callable
from typing import Any

from keras import ops

from forecaster.errors import describe_user_code_error, make_setting_error

MEAN_LOSS_WEIGHT = 0.05
"""Small, so that outliers barely affect the layers shared with the quantiles. An adaptive optimizer compensates."""


def compute_builtin_loss(name: str, errors: Any, quantile_levels: tuple[float, ...]) -> Any:
    """Return the loss `name` ("pinball", "huber", "mae" or "mse"), with shape [batch, step, target]."""
    if name == "pinball":
        quantiles = ops.convert_to_tensor(quantile_levels, "float32")
        errors = errors[..., : len(quantile_levels)]
        # Doubled, so that the median's loss is the absolute error.
        return 2 * ops.mean(ops.maximum(quantiles * errors, (quantiles - 1) * errors), axis=-1)
    absolute_errors = ops.abs(errors[..., 0])
    if name == "huber":
        return ops.where(absolute_errors <= 1, 0.5 * ops.square(absolute_errors), absolute_errors - 0.5)
    return absolute_errors if name == "mae" else ops.square(errors[..., 0])


def compute_mean_output_loss(errors: Any, window_scale: Any) -> Any:
    """Return the weighted squared error of the last output, which the mean minimizes.

    Dividing by `window_scale` gives it the units of the main loss.
    """
    return MEAN_LOSS_WEIGHT * ops.square(errors[..., -1]) / ops.maximum(window_scale, 1.0)


def compute_user_loss(loss_function: Callable[[Any, Any], Any], labels: Any, forecasts: Any, is_observed: Any) -> Any:
    """Evaluate a Keras loss, which may average over trailing axes or all, and expand it to [batch, step, target]."""
    # Where a label is missing, set both to 1: any common loss is then zero, and no gradient flows.
    labels, forecasts = (ops.where(is_observed, tensor, 1.0) for tensor in (labels, forecasts))
    try:
        losses = ops.cast(loss_function(labels, forecasts), "float32")
        if tuple(losses.shape) != tuple(labels.shape)[: len(losses.shape)]:
            raise ValueError(f"it gives the shape {tuple(losses.shape)}")
    except Exception as error:
        raise make_setting_error(
            "training.loss",
            f"training.loss fails: {describe_user_code_error(error)} It gets y_true and y_pred, of shape "
            f"{tuple(labels.shape)}, and must give a loss for each value, step or window, or one for all. "
            "Write it with keras.ops.",
        ) from error
    reduced_axes = tuple(range(len(losses.shape), 3))
    observed_fraction = ops.mean(ops.cast(is_observed, "float32"), reduced_axes, keepdims=True) if reduced_axes else 1.0
    return ops.where(
        is_observed,
        ops.reshape(losses, (*losses.shape, *[1] * len(reduced_axes))) / ops.maximum(observed_fraction, 1e-9),
        0.0,
    )
