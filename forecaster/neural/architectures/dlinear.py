"""DLinear (Zeng et al., 2023): one linear map for the trend and one for the remainder."""

import numpy as np
from keras import ops

from forecaster.config.options import DLinear
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_dropout, concatenate_tensors


def build(inputs: NetworkInputs, options: DLinear) -> Tensor:
    step_count = inputs.shape.n_steps
    histories = inputs.target_histories
    # The moving average, with edge padding, is a constant matrix.
    neighbor_indices = np.clip(
        np.arange(step_count)[:, None] + np.arange(options.kernel_size) - options.kernel_size // 2, 0, step_count - 1
    )
    averaging_matrix = (
        np.stack([np.bincount(row, minlength=step_count) for row in neighbor_indices], axis=1) / options.kernel_size
    )
    trend = ops.matmul(histories, averaging_matrix.astype("float32"))
    forecast = inputs.project_per_target(
        apply_dropout(concatenate_tensors([trend, histories - trend]), options.dropout)
    )
    return (
        forecast + inputs.project_jointly(concatenate_tensors(inputs.flat_covariates))
        if inputs.flat_covariates
        else forecast
    )
