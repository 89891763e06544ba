"""Loads a Chronos checkpoint. It must be complete and match the run's checkpoint, and none of its code is run."""

import hashlib
import logging
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from forecaster.errors import InputError, format_list, require_extra, truncate_text
from forecaster.models.pretrained.pipeline_adapter import PipelineAdapter

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
NAME_REMEDY = "Set model.name (for auto, model.pretrained) to a Chronos model on the hub, or to its directory."


def load_chronos_checkpoint(name: str, checkpoint_id: str | None, allows_bfloat16: bool) -> tuple[PipelineAdapter, str]:
    """Load a Chronos model of any generation. The latest one stays in memory.

    Args:
        name: Its name on the Hugging Face hub, or its directory.
        checkpoint_id: The checkpoint that a run was trained with, or None for the current one.
        allows_bfloat16: Whether to compute in bfloat16 on a CPU that has it.
    Returns:
        The pipeline, and its checkpoint id: a commit on the hub, or the hash of a directory's files.
    Raises:
        InputError: If the checkpoint is unavailable, incomplete or not a Chronos model, or if it has changed.
    """
    require_extra("pretrained", "A pretrained model")
    if (directory := Path(name)).is_dir():
        actual_id = _hash_directory(directory)
        if checkpoint_id not in (None, actual_id):
            raise InputError(
                f"The weights in {name} have changed since the run was trained. Restore them, or train again."
            )
    else:
        directory = _download_checkpoint(name, checkpoint_id)
        # The hub's cache stores the files of each commit in a directory named after the commit.
        actual_id = directory.name
    return _load_pipeline(name, directory, actual_id, allows_bfloat16), actual_id


def _hash_directory(directory: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*directory.glob("*.safetensors"), *directory.glob(CONFIG_FILE)]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _download_checkpoint(name: str, commit: str | None) -> Path:
    """Return the cache directory with the config and the weights of `commit`, or of the latest commit if None."""
    import huggingface_hub

    def download_files(is_offline: bool) -> Path:
        config_path = huggingface_hub.hf_hub_download(name, CONFIG_FILE, revision=commit, local_files_only=is_offline)
        directory = Path(config_path).parent
        huggingface_hub.hf_hub_download(name, WEIGHTS_FILE, revision=directory.name, local_files_only=is_offline)
        return directory

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return download_files(is_offline=False)
    # The hub's client passes on errors of its HTTP library, such as `ProxyError`, which share no base class.
    except Exception as error:
        with suppress(OSError, ValueError):
            return download_files(is_offline=True)
        raise InputError(
            f'"{name}" is not a directory, and cannot be downloaded: {_describe_error(error.__cause__ or error)}.',
            code="download_failed",
            setting="model.name",
            value=name,
            remedy=f"Check the name, the network connection and any proxy. {NAME_REMEDY}",
        ) from None


@lru_cache(maxsize=1)
def _load_pipeline(name: str, directory: Path, checkpoint_id: str, allows_bfloat16: bool) -> PipelineAdapter:
    """Load through the dispatch of the `chronos` package. `checkpoint_id` is only part of the cache key."""
    import chronos
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("chronos").setLevel(logging.ERROR)
    if (directory / transformers.utils.ADAPTER_CONFIG_NAME).exists():
        raise _make_checkpoint_error(name, "is an adapter, whose base model the run cannot pin. Merge the two")
    # One device, because `device_map="auto"` may split the model across GPUs.
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    # Without AVX-512 BF16 instructions, bfloat16 is slower than float32.
    uses_bfloat16 = allows_bfloat16 and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    try:
        pipeline = chronos.BaseChronosPipeline.from_pretrained(
            str(directory),
            use_safetensors=True,
            trust_remote_code=False,
            device_map=device.type,
            # A cast after loading would also round the rotary frequencies, which must stay float32.
            dtype=torch.bfloat16 if uses_bfloat16 else torch.float32,
        )
        missing_names = _find_missing_weights(pipeline.inner_model, directory)
    # A config can make each generation's loader fail in its own way.
    except Exception as error:
        raise _make_checkpoint_error(name, f"cannot be loaded as a Chronos model: {_describe_error(error)}") from None
    if missing_names:
        raise _make_checkpoint_error(name, f"is incomplete: it lacks {format_list(missing_names, 3)}. Fetch it again")
    return PipelineAdapter(pipeline)


def _find_missing_weights(model: Any, directory: Path) -> list[str]:
    """Return the parameters that the loader initialized at random. A tied one is stored under one of its names."""
    import safetensors

    stored_names = set[str]()
    for path in directory.glob("*.safetensors"):
        with safetensors.safe_open(path, "pt") as file:
            stored_names.update(file.keys())
    names_by_parameter = defaultdict(list)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names_by_parameter[id(parameter)].append(name)
    return sorted(names[0] for names in names_by_parameter.values() if stored_names.isdisjoint(names))


def _describe_error(error: BaseException) -> str:
    return truncate_text(str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__, 200)


def _make_checkpoint_error(name: str, problem: str) -> InputError:
    return InputError(
        f'"{name}" {problem}.', code="invalid_setting", setting="model.name", value=name, remedy=NAME_REMEDY
    )
