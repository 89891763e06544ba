"""File formats without executable content: nested arrays as .npz, and tables as CSV with formulas escaped."""

import json
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from forecaster.files import write_atomically

ARRAY_KEY = "__array__"
FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")
PLAIN_NUMBER_PATTERN = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?")


def save_state(path: Path, state: dict[str, Any]) -> None:
    """Atomically write `state`, nested JSON values and NumPy arrays, to the .npz file `path` without pickle."""
    arrays: dict[str, Any] = {}

    def encode_value(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if np.asarray(value).dtype.hasobject:
            raise ValueError(f"A {type(value).__name__} of Python objects cannot be saved without pickle.")
        arrays[name := f"array{len(arrays)}"] = value
        return {ARRAY_KEY: name}

    tree = np.frombuffer(json.dumps(state, default=encode_value).encode(), np.uint8)
    with write_atomically(path) as temporary:
        np.savez(temporary, tree=tree, **arrays)


def load_state(path: Path) -> dict[str, Any]:
    """Read the state that `save_state` wrote to `path`. Tuples are returned as lists."""

    def decode_node(node: dict[str, Any]) -> object:
        return arrays[node[ARRAY_KEY]] if isinstance(node.get(ARRAY_KEY), str) else node

    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return dict(json.loads(arrays["tree"].tobytes(), object_hook=decode_node))


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if FORMULA_PATTERN.match(text) and not PLAIN_NUMBER_PATTERN.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and FORMULA_PATTERN.match(text) else text


def write_csv(frame: pd.DataFrame, destination: Path | IO[bytes]) -> None:
    """Write `frame` as CSV with formulas escaped. `destination` is a binary file, or a path to write atomically."""
    if isinstance(destination, Path):
        with write_atomically(destination) as temporary, temporary.open("wb") as file:
            return write_csv(frame, file)
    columns = {}
    texts = list(map(str, frame.columns))
    for name, values in frame.items():
        if values.dtype.kind not in "iufb":
            values = (
                values.astype("category")
                if isinstance(values.dtype, pd.CategoricalDtype)
                else values.astype("str").where(values.notna()).astype("category")
            )
            labels = [escape_formula(label) for label in values.cat.categories.tolist()]
            values = values.cat.rename_categories(pd.Index(labels, dtype="str"))
            texts = texts + labels
        columns[escape_formula(str(name))] = values
    quoting = "needed" if re.search(r'[",\r\n]', "".join(texts)) else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting, batch_size=1 << 16)
    # Write the header as a data row, since Arrow's own header is always quoted before pyarrow 22.
    for table in (pa.table({name: [name] for name in columns}), pa.table(columns)):
        pyarrow.csv.write_csv(table, destination, options)


def read_csv(
    path: Path, text_columns: tuple[str, ...], row_filter: tuple[str, str] | None = None
) -> tuple[pd.DataFrame, int]:
    """Read a table that `write_csv` wrote.

    Args:
        path: The CSV file.
        text_columns: The columns to read as categoricals, even if they look numeric.
        row_filter: A (column, value) pair that selects the rows to return, or None for all rows.
    Returns:
        The selected rows, and the row count of the whole file.
    """
    column_types = dict.fromkeys(
        map(escape_formula, text_columns), pa.dictionary(pa.int32(), pa.string()) if row_filter is None else pa.string()
    )
    full_table = pyarrow.csv.read_csv(
        str(path),
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(column_types=column_types),
    )
    table = full_table if row_filter is None else full_table.filter(pc.equal(full_table[row_filter[0]], row_filter[1]))
    columns = {}
    for name, cells in zip(map(unescape_formula, table.column_names), table.columns, strict=True):
        if name in text_columns:
            encoded = (cells.unify_dictionaries() if row_filter is None else cells.dictionary_encode()).combine_chunks()
            labels = pc.replace_substring_regex(encoded.dictionary, f"^'({FORMULA_PATTERN.pattern})", r"\1")
            columns[name] = pd.Categorical.from_codes(
                encoded.indices.to_numpy(), pd.Index(labels.to_pandas(), dtype="str")
            )
        else:
            columns[name] = (cells.cast(pa.float64()) if pa.types.is_null(cells.type) else cells).to_numpy()
    return pd.DataFrame(columns, copy=False), full_table.num_rows
