"""Normalizes written times, and splits them into the date and the time of day."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.core.timeline import DAY, HOUR, MINUTE, SECOND
from forecaster.ingestion.base.heuristics import find_mode, is_majority
from forecaster.ingestion.base.raw_table import match_pattern
from forecaster.ingestion.timestamps.date_order import LETTER
from forecaster.ingestion.timestamps.periods import strip_flags
from forecaster.ingestion.timestamps.types import UnreadableTime, extract_groups, to_integers

UNTIL = r"(?:\s+(?:-|to|bis)\s+|\s*[–—~]\s*)"
FULL_DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(?:\d\d? {LETTER}+\.?|{LETTER}+\.? \d\d?,?) \d{{4}}"
RANGES = [
    rf"^(.*?\d:\d\d.*?){UNTIL}.*\d:\d\d.*$",
    r"^(.*?\d:\d\d[^/]*)/\d{4}-\d\d-\d\d.*$",
    rf"^({FULL_DATE})(?:{UNTIL}|[-/])(?:{FULL_DATE})$",
]
CLOCK_RANGE = r"^(?P<start>.*[ t](?P<hour>\d\d?):(?P<minute>\d\d))-(?P<end_hour>\d\d?):(?P<end_minute>\d\d)$"
UP_TO_CLOCK = r"^(.*?\d(?::\d\d(?:[.,]\d+)?|\s*[ap]\.?m\.?)(?:\s*(?:z|utc|gmt))?(?:\s*[+-]\d\d?:?(?:\d\d)?)?)"
ZONE = r"[a-z]{1,4}t|mes?z|msk|wib|[a-z]+/[a-z_/]+|[a-z]{3}[a-z ]* time"
ZONE_NAME = rf"{UP_TO_CLOCK}\s*(?:{ZONE}|[(\[](?:{ZONE})[)\]])$"
CLOCK = (
    r"(?P<hour>\d{1,2})(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"\s*(?P<half>[ap]\.?m\.?)?\s*(?P<zone>z|utc|gmt)?\s*(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
)
NUMERIC_DATE = r"\d+[-/.]\d+[-/.]\d+\.?|\d{8}|\d{4}-\d{3}|\d+年\s?\d+月\s?\d+日"
DATE = rf"{NUMERIC_DATE}|.*{LETTER}.*\d{{4}}|\d+[- ]{LETTER}+\.?[- ]\d+"
DATE_AND_CLOCK = rf"^(?P<date>{DATE})(?:t|_|,?\s+(?:at\s+)?){CLOCK}$"
PLAIN_TIME = r"[\d./-]{1,19}([ t][\d:.]+(z|\+[\d:]+)?)?"
"""Has no range, zone name or flag to strip."""
DOTTED_MONTH = r"\d\d?\.\d{4}|\d{4}\.(0[1-9]|1[0-2])"
VALID_CLOCK = r"(([01]?\d|2[0-4])/|(0?\d|1[0-2])/[ap].*|/)/([0-5]\d)?/([0-5]\d|60)?/(0?\d|1[0-8])?"
"""The hour, AM or PM, the minute, the second and the hours of the UTC offset, joined by slashes."""


def normalize_texts(texts: pa.Array) -> pa.Array:
    """Return the texts in lower case, and without flags, zone names and the ends of ranges.

    UTC and GMT stay. Other zone names give no offset, since CST or IST name several.
    """
    texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    if match_pattern(texts, PLAIN_TIME).all():
        return texts
    for pattern in RANGES:
        texts = pc.replace_substring_regex(texts, pattern, r"\1")
    texts = pc.replace_substring_regex(texts, r"\(((?:utc|gmt)[-+\d:]*)\)$", r"\1")
    has_zone_name = match_pattern(texts, r".*[a-z)\]]") & ~match_pattern(texts, r".*gmt")
    return strip_flags(pc.if_else(has_zone_name, pc.replace_substring_regex(texts, ZONE_NAME, r"\1"), texts))


def are_clock_ranges(texts: pa.Array) -> bool:
    """Return whether times such as 00:00-01:00 are ranges. Unlike a UTC offset, an end moves with its start."""
    if not match_pattern(texts[:1], CLOCK_RANGE).all() or not match_pattern(texts, CLOCK_RANGE).all():
        return False
    groups = extract_groups(texts, CLOCK_RANGE)
    ends = to_integers(groups["end_hour"]) * HOUR + to_integers(groups["end_minute"]) * MINUTE
    durations = (ends - to_integers(groups["hour"]) * HOUR - to_integers(groups["minute"]) * MINUTE) % DAY
    return is_majority(durations == find_mode(durations)) and not is_majority(ends == find_mode(ends))


def split_dates_and_clocks(texts: pa.Array) -> tuple[pa.DictionaryArray, dict[str, pa.Array]]:
    """Return the dates of normalized `texts`, and the groups of CLOCK, which are empty without a time of day."""
    groups = extract_groups(texts, DATE_AND_CLOCK)
    return pc.if_else(pc.equal(groups["date"], ""), texts, groups["date"]).dictionary_encode(), groups


def parse_times_of_day(clock: dict[str, pa.Array]) -> np.ndarray:
    """Return the microseconds since midnight from the groups of CLOCK, or raise UnreadableTime."""
    fields = [clock[group] for group in ("hour", "half", "minute", "second", "zone_hour")]
    if (invalid := ~match_pattern(pc.binary_join_element_wise(*fields, "/"), VALID_CLOCK)).any():
        raise UnreadableTime(invalid, "which has no such time of day")
    hour, minute, second = (to_integers(clock[group]) for group in ("hour", "minute", "second"))
    hour = np.where(match_pattern(clock["half"], ".+"), hour % 12 + 12 * match_pattern(clock["half"], "p.*"), hour)
    fraction = to_integers(pc.utf8_slice_codeunits(pc.utf8_rpad(clock["fraction"], 6, "0"), 0, 6))
    return np.asarray(hour * HOUR + minute * MINUTE + second * SECOND + fraction)
