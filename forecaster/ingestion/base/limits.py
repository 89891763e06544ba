"""Size limits of a table that is held in memory."""

from forecaster.errors import InputError

MAX_BYTES = 1 << 30
"""Parsing takes several times the uncompressed size, which must fit in a laptop's memory."""
MAX_COLUMNS = 20_000
"""Above Excel's 16,384. Each column has a fixed cost, however short it is."""
MAX_CELLS = 400_000_000
"""3.2 GB as float64. Empty cells count, since a few bytes of input can describe many."""


class SizeLimitError(InputError):
    """A table exceeds a size limit."""


def check_byte_count(source_name: str, byte_count: int) -> None:
    """Raise `SizeLimitError` if the uncompressed `byte_count` exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise _make_limit_error(source_name, byte_count, f"{MAX_BYTES >> 30} GB uncompressed")


def check_column_count(source_name: str, column_count: int) -> None:
    """Raise `SizeLimitError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise _make_limit_error(source_name, column_count, f"{MAX_COLUMNS:,} columns")


def check_cell_count(source_name: str, cell_count: int) -> None:
    """Raise `SizeLimitError` if `cell_count`, rows times columns, exceeds `MAX_CELLS`."""
    if cell_count > MAX_CELLS:
        raise _make_limit_error(source_name, cell_count, f"{MAX_CELLS:,} cells")


def _make_limit_error(source_name: str, size: int, limit: str) -> SizeLimitError:
    remedy = "Export fewer rows or columns. Order lines in text, gzip or Parquet files may be larger, with `aggregate`."
    return SizeLimitError(
        f"{source_name} is too large. The limit is {limit}.", code="size_limit", value=size, remedy=remedy
    )
