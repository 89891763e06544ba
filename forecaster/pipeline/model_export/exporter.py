"""Exports a run's network as a standalone model, verified against the run's own forecast."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from forecaster.config.registry import get_model_entry
from forecaster.errors import ForecasterError, InputError, describe_user_code_error
from forecaster.files import write_atomically
from forecaster.ingestion.dataset import load_stored_dataset
from forecaster.pipeline.model_loading import load_predictor
from forecaster.runs.run import Run

if TYPE_CHECKING:
    from forecaster.neural.export.specification import ExportSpecification
    from forecaster.pipeline.model_export.sample_inputs import ExportSample

RELATIVE_TOLERANCE = 1e-4
MAX_RECURSIVE_STEPS = 400
"""Keras traverses a graph recursively, so a much longer chain of steps would fail to load."""
SERVE_HINT = "To use the run from another system, start `forecast serve`."


@dataclass(frozen=True)
class ExportResult:
    """An exported model file and its interface."""

    path: Path
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    """Like `inputs`: the name, dtype, shape and meaning of each tensor, in order. An index also has its labels."""
    series: list[str]
    """The ids of the exported series, in index order."""
    notices: list[str]
    difference: float
    """The largest relative difference from the run's own forecast."""
    example: dict[str, np.ndarray]
    """The inputs used for verification: the run's last windows."""

    def __fspath__(self) -> str:
        return str(self.path)


def build_standalone_keras_model(run: Run) -> Any:
    """Build and verify the model that `write_exported_model` writes.

    Args:
        run: A finished run of a single network.
    Returns:
        A `keras.Model` that does not depend on this package.
    """
    model, _, sample, _ = _prepare_export(run)
    from forecaster.neural.export.writers import run_keras_model

    _verify_outputs(sample, run_keras_model(model, sample.inputs))
    return model


def write_exported_model(run: Run, path: Path) -> ExportResult:
    """Write a standalone model. The file appears at `path` only after it is reloaded and matches the run's forecast.

    Args:
        run: A finished run of a single network.
        path: The output file. The suffix .onnx selects ONNX, and any other Keras.
    Returns:
        The path, interface and verification result.
    Raises:
        InputError: If the run cannot be exported.
        ForecasterError: If conversion fails, or the difference exceeds `RELATIVE_TOLERANCE`.
    """
    model, specification, sample, notices = _prepare_export(run)
    from forecaster.neural.export.writers import write_keras_model, write_onnx_model

    inputs, outputs = (
        [tensor.to_document() for tensor in tensors] for tensors in (specification.inputs, specification.outputs)
    )
    metadata = {"inputs": inputs, "outputs": outputs, "series": specification.series_ids, "notices": notices}
    with write_atomically(path) as temporary_path:
        try:
            is_onnx = path.suffix == ".onnx"
            run_written_model = (
                write_onnx_model(model, temporary_path, specification, metadata)
                if is_onnx
                else write_keras_model(model, temporary_path)
            )
            actual_outputs = run_written_model(sample.inputs)
        except OSError, MemoryError:
            raise
        except Exception as error:
            # A plug-in may use any operation, and the converters have no common exception class.
            raise ForecasterError(
                f"The model {run.experiment.model.label} cannot be written as {path.suffix}: "
                f"{describe_user_code_error(error)} {SERVE_HINT}"
            ) from error
        difference = _verify_outputs(sample, actual_outputs)
    return ExportResult(path, inputs, outputs, specification.series_ids, notices, difference, sample.inputs)


def _require_exportable(run: Run) -> None:
    config = run.experiment
    if not get_model_entry(config.model).is_network:
        raise InputError(
            f"The model {config.model.type} cannot be exported: only a single network can, such as lstm or tide. "
            f"{SERVE_HINT}"
        )
    if config.hierarchy:
        raise InputError(f"A hierarchy cannot be exported: each of its forecasts depends on every series. {SERVE_HINT}")
    for is_set, reason in [
        (config.covariates.monotonic, "covariates.monotonic cannot be exported: the network lacks its curves."),
        (config.covariates.events, "covariates.events cannot be exported: the file cannot hold that table."),
        (config.lifecycle, "lifecycle cannot be exported: the file cannot hold that table."),
        (config.censored, "`censored` cannot be exported: its estimate of demand reads the whole history."),
        (config.cumulative, "a running total cannot be exported. Train on its increments, or set cumulative: false."),
        (config.bound_columns, "a covariate in `bounds` cannot be exported. Give numbers, and clip the file's output."),
    ]:
        if is_set:
            raise InputError(f"A run with {reason} {SERVE_HINT}")
    if config.strategy == "recursive" and config.max_lead > MAX_RECURSIVE_STEPS:
        raise InputError(
            f"The recursive forecast has {config.max_lead:,} steps, and an exported model can hold "
            f"{MAX_RECURSIVE_STEPS}. "
            f"Train with strategy: direct. {SERVE_HINT}"
        )


def _prepare_export(run: Run) -> tuple[Any, ExportSpecification, ExportSample, list[str]]:
    """Return the standalone model, its specification, a verification sample, and notices of its limitations."""
    _require_exportable(run)
    # These imports start TensorFlow, so they follow the check above.
    from forecaster.neural.export.builtin_layers import UserDefinedCodeError
    from forecaster.neural.export.standalone import build_standalone_model
    from forecaster.pipeline.model_export.sample_inputs import build_export_sample
    from forecaster.pipeline.model_export.specification import (
        build_export_specification,
        describe_export_limitations,
        get_network,
        select_export_origins,
    )

    predictor = load_predictor(run)
    panel = load_stored_dataset(run).model_panel
    origins = select_export_origins(predictor, panel)
    if not len(origins):
        raise InputError(f"None of the run's series had training rows, so it has no scaler to export. {SERVE_HINT}")
    specification = build_export_specification(predictor, panel, origins)
    try:
        model = build_standalone_model(get_network(predictor).network, specification)
    except UserDefinedCodeError as error:
        raise InputError(
            f"The model {run.experiment.model.label} cannot be exported: its {error} is Python code, which the file "
            f"cannot hold. Build it from Keras' own layers and keras.ops. {SERVE_HINT}"
        ) from None
    # The file has no structural zeros, so it is verified against a forecast without them.
    reference = replace(predictor, bounds=replace(predictor.bounds, has_structural_zeros=False))
    return (
        model,
        specification,
        build_export_sample(reference, panel, origins, specification),
        describe_export_limitations(predictor, panel, specification),
    )


def _verify_outputs(sample: ExportSample, outputs: list[np.ndarray]) -> float:
    """Return the largest relative difference from `sample.outputs`. Raise if it is NaN or exceeds the tolerance."""
    if not (difference := sample.compute_max_relative_difference(outputs)) <= RELATIVE_TOLERANCE:
        raise ForecasterError(
            f"The exported model differs from the run's own forecast by {difference:.2g} of its size, and "
            f"{RELATIVE_TOLERANCE:g} is allowed, so it is discarded. The cause may be a stochastic layer, or "
            f"values whose changes are too small for float32. {SERVE_HINT}"
        )
    return difference
