"""Headers that are times: which columns they are, and what each one says."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from forecaster.ingestion.base.heuristics import MAJORITY, MIN_PATTERN_LENGTH
from forecaster.ingestion.timestamps.date_order import MAX_TIME_LENGTH, YEAR, is_date, parse_month_name

Kind = Literal["date", "year", "number", "month", "quarter", "clock"]

MONTH_NAMES = """
    january february march april may june july august september october november december
    januar janner februar marz maerz mrz mai juni juli oktober dezember januari februari maart mrt mei augustus
    janvier fevrier mars avril juin juillet aout septembre octobre novembre decembre
    enero febrero marzo abril mayo junio julio agosto septiembre setiembre octubre noviembre diciembre
    gennaio febbraio aprile maggio giugno luglio settembre ottobre dicembre
    janeiro fevereiro marco maio junho julho setembro outubro novembro dezembro
"""
"""In full, since a header such as Margin or Output only begins like a month."""
DATE_WORD = r"[qthsmw]|qtr|quarter|wk|week|kw|st|nd|rd|th|of|de|(mon|tue|wed|thu|fri|sat|sun)(\w{0,3}day)?"
FOOTNOTE = r"(?<=.)\s*([*†]+|\(.*\)|\[.*\])$"
CLOCK = r"\d\d?:\d\d(?::\d\d)?(?:\s*[ap]m)?|\d\d?\s*[ap]m"
YEAR_SPAN = r"(\d{4})[-/–](?:\d\d)?(\d\d)"
MIN_HEADER_TIMES = MIN_PATTERN_LENGTH


class Header(NamedTuple):
    kind: Kind
    family: str
    """What it shares with the others of its run, such as the d_ of d_1."""
    time: str


@dataclass(frozen=True)
class HeaderRun:
    """A run of columns whose headers are times of one kind."""

    kind: Kind
    family: str
    columns: list[int]
    times: list[str]

    def __len__(self) -> int:
        return len(self.columns)


def find_header_runs(headers: Sequence[str]) -> list[HeaderRun]:
    """Group the headers that are times by their kind and family.

    Args:
        headers: The names of a table's columns.

    Returns:
        The runs, in the order of their first columns. Other columns, such as totals, may lie between a run's.
    """
    members = defaultdict[tuple[Kind, str], dict[int, str]](dict)
    spans = {column: span for column, text in enumerate(headers) if (span := re.search(rf"{YEAR_SPAN}$", text))}
    # By itself 2010-11 is a month; beside 2011-12 it is a year.
    if len(spans) == 1 or any((int(span[1]) + 1 - int(span[2])) % 100 for span in spans.values()):
        spans = {}
    for column, text in enumerate(headers):
        if header := _parse_header(text[: spans[column].end(1)] if column in spans else text):
            members[header.kind, header.family][column] = header.time
    runs = []
    for (kind, family), times in members.items():
        are_years = kind == "number" and all(re.fullmatch(YEAR, time) for time in times.values())
        are_years &= not re.fullmatch(r"[dtwv]|day|week|step", family)
        runs.append(HeaderRun("year" if are_years else kind, family, list(times), list(times.values())))
    return runs


def select_main_run(runs: list[HeaderRun]) -> HeaderRun | None:
    """Return the first run that is more than half as long as the longest."""
    longest = max(map(len, runs), default=0)
    return next((run for run in runs if len(run) > MAJORITY * longest), None)


def _parse_header(text: str) -> Header | None:
    if len(text) > MAX_TIME_LENGTH:
        return None
    text = re.sub(FOOTNOTE, "", unicodedata.normalize("NFKC", text).strip().lower())
    if month := parse_month_word(text.rstrip(".")):
        return Header("month", "", str(month))
    if month_in_digits := re.fullmatch(r"(\d\d?)[月월]", text):
        return Header("month", "", month_in_digits[1])
    if quarter := re.fullmatch(r"(?:q|qtr|quarter)[ .]*([1-4])|([1-4])(?:st|nd|rd|th)? ?(?:q|qtr|quarter)", text):
        return Header("quarter", "", quarter[1] or quarter[2])
    # A range counts by its start.
    if clock := re.fullmatch(rf"(?:1899-12-3[01] )?({CLOCK})(?:\s*(?:-|–|to)\s*(?:{CLOCK}))?", text):
        return Header("clock", "", clock[1])
    if text in ("1 day, 0:00:00", "1900-01-01 00:00:00"):
        return Header("clock", "", "24:00")
    if _is_date_header(text) and not text.isdigit():
        return Header("date", _get_period_letter(text), text)
    # A measure's name may stand on either side of a date, as in Jan 2021 Units.
    for gap in re.finditer(r"[ _:]+(?:- )?", text):
        for date, label in ((text[: gap.start()], text[gap.end() :]), (text[gap.end() :], text[: gap.start()])):
            if (
                re.fullmatch(r"\D{3,}", label)
                and not date.isdigit()
                and _is_date_header(date := date.replace("_", "-"))
            ):
                return Header("date", f"{label} {_get_period_letter(date)}".strip(), date)
    if numbered := re.fullmatch(r"(\D*)([0-9]{1,13})(?:\.0)?(\D*)", text):
        family = " ".join(filter(None, (part.strip(" _-.") for part in (numbered[1], numbered[3]))))
        if parse_month_word(family):
            return None
        return Header("date" if re.fullmatch(r"\d{6,}", numbered[2]) else "number", family, str(int(numbered[2])))
    if (named := re.fullmatch(r"(\D+)(\d.*)", text)) and _is_date_header(date := named[2].replace("_", "-")):
        prefix = named[1].strip(" _-.")
        return Header("date", f"{prefix} {_get_period_letter(date)}".strip(), text if prefix == "fy" else date)
    return None


def parse_month_word(word: str) -> int | None:
    """Return the month that the lower-case `word` spells or abbreviates, or None."""
    plain = unicodedata.normalize("NFKD", word).encode("ascii", "ignore").decode()
    return parse_month_name(word) if plain.isalpha() and re.search(rf"\s{plain}", MONTH_NAMES) else None


def _is_date_header(text: str) -> bool:
    day = re.sub(rf"[t ]({CLOCK})[\d.:+z -]*$|(?<=\d{{4}}-\d\d-\d\d)/.*| (-|–|to) .*\d.*\d{{4}}.*", "", text)
    if not all(parse_month_word(word) or re.fullmatch(DATE_WORD, word) for word in re.findall(r"[^\W\d_年月日]+", day)):
        return False
    return is_date(day)


def _get_period_letter(date: str) -> str:
    """Return q, h or s for a quarter or half year, whose totals must not join a run of months."""
    letter = re.search(r"(?<![a-z])(q(?=tr|uarter|[^a-z])|[hs](?![a-z]))", date)
    return letter[1] if letter else ""
