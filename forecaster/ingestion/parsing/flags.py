"""Columns of true and false."""

import numpy as np

from forecaster.ingestion.base.numbers import match_missing
from forecaster.ingestion.base.raw_table import RawTable, match_pattern

TRUE_PATTERN = r"true|t|yes|y|1([.,]0*)?"
FALSE_PATTERN = r"false|f|no|n|0([.,]0*)?"


def parse_flags(table: RawTable, name: str, missing_values: list[str]) -> np.ndarray:
    """Return the column `name` as 1, 0, or NaN where it is missing.

    Raises:
        InputError: With code `invalid_flag`, at the first cell that is none of these.
    """
    column = table.get_text_column(name)
    is_true, is_false = (match_pattern(column.texts, pattern) for pattern in (TRUE_PATTERN, FALSE_PATTERN))
    is_invalid = ~(is_true | is_false | match_missing(column.texts, missing_values))
    if is_invalid[column.codes].any():
        remedy = "Write true or false, yes or no, or 1 or 0."
        raise table.make_cell_error(name, is_invalid, "not true or false.", "invalid_flag", remedy, "censored")
    return np.asarray(np.select([is_true, is_false], [1.0, 0.0], np.nan)[column.codes])
