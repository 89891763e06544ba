"""The data files of a directory, an archive or a pattern such as sales_*.csv."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePath
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from forecaster.ingestion.base.names import get_natural_sort_key
from forecaster.ingestion.base.raw_table import RawTable

IGNORED_NAME = re.compile(r"[._].*|~\$.*|(read_?me|licen[cs]e|metadat(a|en))([\W_].*)?", re.I)
WILDCARD = re.compile(r"[*?]")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def select_data_files(relative_paths: Iterable[PurePath], suffixes: Collection[str]) -> list[PurePath]:
    """Return the paths that hold data, in natural order."""
    paths = [path for path in relative_paths if not any(map(IGNORED_NAME.fullmatch, path.parts))]
    paths = [path for path in paths if path.suffix.lower() in suffixes]
    return sorted(paths, key=lambda path: get_natural_sort_key(str(path)))


def list_data_files(path: Path, suffixes: Collection[str]) -> tuple[Path, list[PurePath]]:
    """Return the root directory of a file, directory or pattern, and the data files relative to it."""
    if os.path.isfile(path):
        return path.parent, [PurePath(path.name)]
    if os.path.isdir(path):
        root, pattern = path, "**/*"
    elif WILDCARD.search(str(path)):
        root = next(parent for parent in path.parents if not WILDCARD.search(str(parent)))
        pattern, suffixes = str(path.relative_to(root)), {path.suffix.lower(), *suffixes}
    else:
        return path, []
    files = (file.relative_to(root) for file in root.glob(pattern) if os.path.isfile(file))
    return root, select_data_files(files, suffixes)


def parse_partitions(relative_path: PurePath) -> dict[str, str]:
    """Return the column values that directories such as store=007 stand for."""
    pairs = (unquote(part).split("=", 1) for part in relative_path.parts[:-1] if "=" in part)
    return {name: "" if value == NULL_PARTITION else value for name, value in pairs}


def add_partition_columns(table: RawTable, partitions: dict[str, str]) -> RawTable:
    names, codes = [name for name in partitions if not table.match_columns(name)], np.zeros(len(table), np.int32)
    arrays = {name: pa.DictionaryArray.from_arrays(codes, [partitions[name]]) for name in names}
    return table.with_columns({name: pa.chunked_array([array]) for name, array in arrays.items()})
