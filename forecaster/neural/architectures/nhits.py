"""N-HiTS (Challu et al., 2023): each block reads a pooled window and forecasts at its own resolution."""

import numpy as np
from keras import layers, ops

from forecaster.config.options import NHits
from forecaster.neural.blocks import (
    NetworkInputs,
    Tensor,
    apply_dense_stack,
    apply_max_pooling,
    concatenate_tensors,
    flatten_tensor,
)


def build(inputs: NetworkInputs, options: NHits) -> Tensor:
    shape = inputs.shape
    residual = inputs.targets
    forecast = 0
    covariates = inputs.flat_covariates
    for block, (pool_size, ratio) in enumerate(zip(options.pool_sizes, options.downsampling, strict=True), 1):
        hidden = apply_dense_stack(
            concatenate_tensors([flatten_tensor(apply_max_pooling(residual, pool_size)), *covariates]),
            options.units,
            options.dropout,
        )
        knots = inputs.project_jointly(hidden, -(-shape.horizon // ratio))
        forecast = _interpolate_knots(knots, shape.horizon) + forecast
        if block < len(options.pool_sizes):
            residual = residual - layers.Reshape(residual.shape[1:])(
                layers.Dense(shape.n_steps * shape.n_targets)(hidden)
            )
    return forecast


def _interpolate_knots(knots: Tensor, step_count: int) -> Tensor:
    knot_count = knots.shape[1]
    if knot_count == step_count:
        return knots
    weights = np.maximum(1 - np.abs(np.linspace(0, knot_count - 1, step_count) - np.arange(knot_count)[:, None]), 0)
    return ops.moveaxis(ops.matmul(ops.moveaxis(knots, 1, -1), weights.astype("float32")), -1, 1)
