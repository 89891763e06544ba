"""Encodes columns for `column_decoding.js`. Binary data is smaller than decimal text, faster to write, and exact."""

from base64 import b64encode
from typing import Any

import numpy as np
import pandas as pd

ENCODING_DTYPES = ("u1", "i2", "f4", "f8")


def encode_array(values: np.ndarray) -> dict[str, Any]:
    """Encode `values` as base64, in the smallest of `ENCODING_DTYPES` that is lossless."""
    with np.errstate(all="ignore"):
        candidates = ((name, values.astype(f"<{name}")) for name in ENCODING_DTYPES)
        name, converted = next(
            candidate
            for candidate in candidates
            if candidate[0] == "f8" or np.array_equal(candidate[1], values, equal_nan=True)
        )
    return {"type": name, "bytes": b64encode(converted.tobytes()).decode()}


def encode_columns(frame: pd.DataFrame) -> dict[str, Any]:
    """Encode each column of `frame`. Text columns are dictionary-encoded."""
    columns = {}
    for name, values in frame.items():
        if values.dtype.kind in "iufb":
            columns[str(name)] = encode_array(values.to_numpy())
        else:
            codes, labels = pd.factorize(values)
            columns[str(name)] = encode_array(codes) | {"labels": labels.tolist()}
    return columns


def estimate_row_bytes(frame: pd.DataFrame) -> float:
    """Return an approximate upper bound on the encoded size of one row of `frame`."""
    return 4 / 3 * sum(8 if dtype.kind == "f" else 2 for dtype in frame.dtypes)
