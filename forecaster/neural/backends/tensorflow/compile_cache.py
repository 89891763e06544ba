"""Caches XLA executables between runs.

XLA reads and writes a scratch directory that is private to this process. The user's cache stores each program as one
zip file, so an entry is written atomically, verified by its CRC, and keyed by the library versions and processor.
"""

import atexit
import hashlib
import os
import platform
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs

from forecaster.files import write_atomically

MAX_BYTES = 200 << 20
CACHE_DIRECTORY_FLAG = "--tf_xla_persistent_cache_directory"


def get_cache_directory() -> Path:
    return Path(os.environ.get("FORECASTER_CACHE") or platformdirs.user_cache_dir("forecaster")) / "xla"


@cache
def _get_scratch_directory() -> Path:
    directory = Path(tempfile.mkdtemp(prefix="forecaster-xla-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def enable_cache() -> None:
    """Point XLA at the scratch directory. Must be called before TensorFlow reads `TF_XLA_FLAGS`."""
    inherited_flags = [
        flag for flag in os.environ.get("TF_XLA_FLAGS", "").split() if not flag.startswith(CACHE_DIRECTORY_FLAG)
    ]
    with suppress(OSError):
        if " " not in str(_get_scratch_directory()):
            os.environ["TF_XLA_FLAGS"] = " ".join(
                [*inherited_flags, f"{CACHE_DIRECTORY_FLAG}={_get_scratch_directory()}"]
            )


@cache
def describe_processor() -> str:
    """Return the processor's name and, on Linux, its instruction-set flags."""
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return str(sorted({line for line in lines if line.startswith(("model name", "flags", "Features"))}))
    return platform.processor()


def has_bfloat16() -> bool:
    return "avx512_bf16" in describe_processor()


@cache
def _describe_environment() -> str:
    import tensorflow as tf

    flags = os.environ.get("XLA_FLAGS")
    devices = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.list_physical_devices("GPU")]
    versions = f"{tf.__version__} {version('keras')}"
    return f"{versions} {platform.machine()} {describe_processor()} {devices} {os.cpu_count()} {flags}"


def clear_scratch_directory() -> None:
    """Delete the executables in the scratch directory, so that XLA recompiles."""
    for path in _get_scratch_directory().iterdir():
        path.unlink()


@contextmanager
def cache_executables(cache_key: str) -> Iterator[None]:
    """Load the executables cached for `cache_key`, and on exit store any that XLA compiled. Ignores cache errors."""
    digest = hashlib.sha256(f"{_describe_environment()} {cache_key}".encode()).hexdigest()
    entry_path = get_cache_directory() / f"{digest[:32]}.zip"
    with suppress(OSError, zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError):
        clear_scratch_directory()
        with zipfile.ZipFile(entry_path) as archive:
            for name, content in [(name, archive.read(name)) for name in archive.namelist()]:
                (_get_scratch_directory() / Path(name).name).write_bytes(content)
        entry_path.touch()
    initial_mtimes = {path: path.stat().st_mtime_ns for path in _get_scratch_directory().glob("*")}
    yield
    with suppress(OSError):
        if new_paths := [
            path for path in _get_scratch_directory().iterdir() if initial_mtimes.get(path) != path.stat().st_mtime_ns
        ]:
            with write_atomically(entry_path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
                for path in new_paths:
                    archive.write(path, path.name)
            _evict_oldest_entries()


def _evict_oldest_entries() -> None:
    total_bytes = 0
    for path in sorted(get_cache_directory().glob("*.zip"), key=lambda path: -path.stat().st_mtime):
        total_bytes += path.stat().st_size
        if total_bytes > MAX_BYTES:
            path.unlink()
