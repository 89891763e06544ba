"""Export a run's network as a file that runs without this package."""

import os
from pathlib import Path

from forecaster.errors import InputError, require_extra
from forecaster.files import validate_output_path
from forecaster.pipeline.model_export.exporter import ExportResult, write_exported_model
from forecaster.runs.run import Run

MODEL_FILE_SUFFIXES = (".keras", ".onnx")


def export(
    run: str | os.PathLike[str], out: str | Path, *, force: bool = False, runs_dir: str | Path = "runs"
) -> ExportResult:
    """Write a run's network, including its scaling, as a standalone model.

    Args:
        run: A run directory, or "latest".
        out: A .keras or .onnx file.
        force: Whether to overwrite an existing `out`.
        runs_dir: The directory in which `run` is resolved.
    Returns:
        The path, and a description of the model's inputs and outputs.
    """
    path = validate_output_path(out, force, MODEL_FILE_SUFFIXES)
    if path.suffix not in MODEL_FILE_SUFFIXES:
        raise InputError(f"{path} must have a lowercase extension: {path.suffix.lower()}.")
    if path.suffix == ".onnx":
        require_extra("onnx", "A .onnx file")
    return write_exported_model(Run.open(run, runs_dir), path)
