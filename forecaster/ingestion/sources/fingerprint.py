"""Finds a file again by its content, after it was renamed or moved nearby."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

Fingerprint = tuple[int, str]
"""A file's size and SHA-256."""
MAX_DEPTH = 2
"""A moved file is usually in a subdirectory such as data/archive."""
MAX_ENTRIES = 20_000
"""Keeps the search of a large directory tree under a second."""
MAX_READS = 8
"""Only files of the same size are hashed, and few of those, since each may be large."""


def compute_fingerprint(path: str | Path | None) -> Fingerprint | None:
    """Return the size and hash of the file at `path`; None for a directory, a pattern or an unreadable file."""
    if path and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return os.fstat(file.fileno()).st_size, hashlib.file_digest(file, "sha256").hexdigest()
    return None


def find_file_by_fingerprint(fingerprint: Fingerprint, directories: Iterable[Path]) -> Path | None:
    """Return the shallowest file with `fingerprint` within `MAX_DEPTH` levels of `directories`, if any."""
    candidates = (
        path for path in islice(_list_entries(directories), MAX_ENTRIES) if _get_file_size(path) == fingerprint[0]
    )
    return next((path for path in islice(candidates, MAX_READS) if compute_fingerprint(path) == fingerprint), None)


def _list_entries(directories: Iterable[Path]) -> Iterator[Path]:
    queue, visited = deque((directory.resolve(), 0) for directory in directories), set[Path]()
    while queue:
        directory, depth = queue.popleft()
        if directory in visited:
            continue
        visited.add(directory)
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if depth < MAX_DEPTH and entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    queue.append((Path(entry), depth + 1))
                yield Path(entry)


def _get_file_size(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_size if path.is_file() else None
    return None
