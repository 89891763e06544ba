"""Times that are written as plain numbers: steps, years, epoch times and spreadsheet serials."""

import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.core.timeline import DAY, SECOND, get_month_start_days
from forecaster.errors import make_setting_error
from forecaster.ingestion.base.heuristics import is_nearly_all
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.raw_table import match_pattern
from forecaster.ingestion.timestamps.date_order import EPOCH, YEAR
from forecaster.ingestion.timestamps.types import Timestamps, UnreadableTime, make_timestamps

NUMBER = r"[-+]?\d{1,19}(\.\d+)?"
COMPACT_DATE = rf"{YEAR}(0[1-9]|1[0-2])((0[1-9]|[12]\d|3[01])(([01]\d|2[0-4])([0-5]\d){{0,2}})?)?"
COMPACT_WEEK = rf"{YEAR}(0[1-9]|[1-4]\d|5[0-3])"
ORDINAL_DATE = rf"{YEAR}(00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6])"
EXCEL_SERIAL = r"[1-7]\d{4}(\.\d+)?"
"""The days from 1927 to 2119."""
EXCEL_EPOCH = datetime.date(1899, 12, 30)
EPOCH_UNITS = {"epoch_ns": 1e-3, "epoch_us": 1, "epoch_ms": 1000, "epoch_s": SECOND}
STEP_NAMES = {"step", "steps", "timestep", "timeidx", "t", "index", "idx", "period", "tick"}
MIN_EPOCH_TICKS = 1e8 * SECOND
"""March 1973. No data has as many steps, and each epoch unit then has its own range of numbers."""
MAX_EPOCH_TICKS = 6e16
"""About 1,900 years from 1970. A larger number is in another unit."""


def normalize_numbers(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"^\+|\.0+$", "")


def infer_number_format(numbers: pa.Array, name: str, are_weeks: bool = False) -> str:
    """Return `TimeFormat.number_format` for normalized `numbers`. `are_weeks` says that the grid is weekly."""
    key = normalize_name(name)
    if key in STEP_NAMES - {"period", "t"}:
        return "steps"
    if is_nearly_all(match_pattern(numbers, COMPACT_DATE)):
        return "compact"
    # Plain steps would not jump from the end of one year to the start of the next.
    years = pc.unique(pc.utf8_slice_codeunits(numbers, 0, 4))
    spans_years = len(years) > 1
    are_weeks = are_weeks or spans_years or bool(re.search("week|woche|sema|period|dat|yy", key))
    if are_weeks and is_nearly_all(match_pattern(numbers, COMPACT_WEEK)):
        return "compact"
    if (spans_years or re.search("dat|day|doy", key)) and match_pattern(numbers, ORDINAL_DATE).all():
        return "ordinal"
    if key != "t" and match_pattern(numbers, (rf"(1\d{{3}}|{YEAR})" if "year" in key else YEAR) + r"(\.\d+)?").all():
        return "years"
    if re.search("dat|stamp|month|fecha", key) and match_pattern(numbers, EXCEL_SERIAL).all():
        return "excel"
    magnitude = np.median(np.abs(numbers.cast(pa.float64()).to_numpy()))
    return next((unit for unit, ticks in EPOCH_UNITS.items() if magnitude * ticks >= MIN_EPOCH_TICKS), "steps")


def to_date_texts(numbers: pa.Array, number_format: str) -> pa.Array:
    """Return compact or ordinal dates with the separators that the date parser needs."""
    if number_format == "ordinal":
        return pc.replace_substring_regex(numbers, r"^(\d{4})", r"\1-")
    return pc.utf8_rtrim(pc.replace_substring_regex(numbers, r"^(\d{8})(\d\d)(\d\d)?(\d\d)?$", r"\1 \2:\3:\4"), ":")


def parse_numeric_times(numbers: pa.Array, number_format: str) -> Timestamps:
    values = numbers.cast(pa.float64()).to_numpy()
    if number_format in ("steps", "years"):
        limit = datetime.MAXYEAR if number_format == "years" else 2**53
        if (invalid := (values != np.round(values)) | (np.abs(values) > limit)).any():
            raise UnreadableTime(invalid, "neither a date nor a whole step", "Correct it, or set `time: false`.")
        if number_format == "steps":
            return make_timestamps(values, "steps", unit="step")
        return make_timestamps(get_month_start_days((values.astype(int) - EPOCH.year) * 12) * DAY, "years", unit="year")
    if number_format == "excel":
        ticks = np.round((values + (EXCEL_EPOCH - EPOCH).days) * (DAY // SECOND)) * SECOND
    elif number_format in EPOCH_UNITS:
        ticks = np.round(values * EPOCH_UNITS[number_format])
    else:
        choices = ", ".join(["steps", "years", "excel", *EPOCH_UNITS])
        message = f"read.date_format is {number_format}. Give one like %d.%m.%Y, or: {choices}."
        raise make_setting_error("read.date_format", message)
    if (invalid := np.abs(ticks) > MAX_EPOCH_TICKS).any():
        remedy = "Correct it, or set read.date_format."
        raise UnreadableTime(invalid, f"which is too large for {number_format}", remedy, setting="read.date_format")
    return make_timestamps(ticks, number_format)
