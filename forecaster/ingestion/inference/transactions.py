"""Infers how rows are aggregated to steps: transactions are summed, and irregular readings averaged."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from forecaster.core.timeline import DAY, HOUR
from forecaster.ingestion.base.heuristics import MAJORITY, is_majority
from forecaster.ingestion.base.numbers import CURRENCY_CODES, infer_decimal_mark, is_numeric_column, parse_numbers
from forecaster.ingestion.base.raw_table import RawTable, match_pattern
from forecaster.ingestion.inference import column_roles as roles
from forecaster.ingestion.inference.column_roles import ENTITY, ID_SUFFIX, ITEM, ORDER, count_groups, has_name
from forecaster.ingestion.timestamps.date_parser import infer_time_format, parse_timestamps
from forecaster.ingestion.timestamps.frequency import infer_timeline, parse_frequency
from forecaster.ingestion.timestamps.types import sort_by_series, sort_unique

MIN_ROWS_PER_SERIES = 5
"""A label with fewer rows for each value, on average, names events and not series."""
MIN_DAY_COUNT = 21
"""Transactions of less than three weeks are summed by hour, since so few days cannot be split for training."""
ROUND_FREQUENCIES = ("s", "5s", "10s", "15s", "30s", "min", "5min", "10min", "15min", "30min", "h", "6h", "D", "W")
ENTITY_NAME = rf"(.* )?({ENTITY})({ID_SUFFIX}| ?name)?"
ORDER_ID = rf"{ORDER}{ID_SUFFIX}|invoice|receipt"
EVENT_ID = rf"{ORDER_ID}|{ORDER}|(payment|charge|sale|event|record|reading|(order )?line ?(item)?)?{ID_SUFFIX}|[gu]uid"
LINE_NUMBER = rf"({ORDER} ?)?(line ?(item)?|pos|position)({ID_SUFFIX})?"
STATUS = r".*\b(status|state|quality|flag|note|comment|remark|condition|weather|dir|direction|mode|level|user|by)s?\b.*"
CURRENCY = (r"(.* )?(currency|ccy|währung|devise|moneda)( .*)?", rf"{CURRENCY_CODES}|\p{{Sc}}")
UNIT = (
    r"(.* )?(unit|units|uom|einheit|unité|unidad)( of .*| code| name)?",
    r"[kmµ]?g|lbs?|oz|t|m?l|gal|[kmg]?wh?|m[23²³]|[kcm]m|pcs?|ea|each|box|case|%|°[cf]|[hk]?pa|pp[mb]|[µum]g/m[3³]",
)
"""CURRENCY and UNIT are each a pattern for the name of a column, and one for its cells."""


class RowSpacing(NamedTuple):
    """The distribution in time of the rows of each series."""

    timestamps: np.ndarray
    """The timestamp or step of each row."""
    are_steps: bool
    order: np.ndarray
    """Row indices, sorted by series and time."""
    continues_series: np.ndarray
    """For each row in `order` but the first, whether it has the series of the row before it."""

    def compute_gaps(self, step_duration: int = 1) -> np.ndarray:
        """Return the number of steps between consecutive rows of a series."""
        return np.asarray(np.diff(self.timestamps[self.order] // step_duration)[self.continues_series])


def measure_spacing(table: RawTable, time: list[str], series: list[str]) -> RowSpacing:
    """Parse the `time` columns, and sort the rows by the `series` columns. Files may overlap, so each counts apart."""
    groups = roles.encode_groups(table, series).astype(np.int64)
    stamps = parse_timestamps(table, time, infer_time_format(table, time, groups, table.read_settings))
    for _, rows in table.get_file_slices()[1:]:
        groups[rows] += groups[: rows.start].max() + 1
    order = sort_by_series(groups, timestamps := stamps.ticks[stamps.codes])
    return RowSpacing(timestamps, stamps.are_steps, order, np.diff(groups[order]) == 0)


def is_additive(table: RawTable, name: str) -> bool:
    """Return whether the column is named like a quantity or amount sold, or holds small positive counts."""
    if has_name(name, f"{roles.QUANTITY}|{roles.AMOUNT}"):
        return not has_name(name, r".*\b(avg|average|mean|rate|share|percent|pct|cumulative)\b.*")
    texts = roles.sample_filled_cells(table, name)
    ones, nonpositive = (match_pattern(texts, rf"({value})([.,]0+)?").mean() for value in ("1", "0|-.*"))
    return roles.is_integer_column(table, name) and bool(ones > roles.MIN_PATTERN_SHARE > nonpositive)


def are_duplicates_identical(table: RawTable, target: str, spacing: RowSpacing) -> bool:
    """Return whether rows that share a series and a time also share their value of `target`."""
    changes = np.diff(table.get_text_column(target).codes[spacing.order])[spacing.continues_series]
    return not changes[spacing.compute_gaps() == 0].any()


def are_transactions(table: RawTable, target: str, spacing: RowSpacing) -> bool:
    """Return whether rows are events whose `target` adds up. A few duplicates in a dense table are an error instead."""
    if any(has_name(name, ORDER_ID) for name in table.column_names):
        return is_additive(table, target) or has_name(target, r"(.* )?(value|price|cost)")
    gaps, times = spacing.compute_gaps(), sort_unique(spacing.timestamps)
    gap_counts, duplicate_share = np.unique(gaps[gaps > 0], return_counts=True)[1], np.sum(gaps == 0) / len(table)
    has_clock_times = not spacing.are_steps and (times % HOUR).any()
    is_irregular = has_clock_times and gap_counts.max(initial=0) < MAJORITY * gap_counts.sum()
    is_sparse = gap_counts.sum() < MAJORITY * (len(times) - 1) * (len(table) - len(gaps))
    is_copied = count_groups(table, [target]) > 1 and are_duplicates_identical(table, target, spacing)
    shares_times = duplicate_share > 0 if is_sparse else duplicate_share > roles.MIN_PATTERN_SHARE and not is_copied
    return is_additive(table, target) and bool(is_irregular or shares_times)


def _can_group_by(table: RawTable, name: str) -> bool:
    values_recur = 1 < count_groups(table, [name]) <= len(table) / MIN_ROWS_PER_SERIES
    return values_recur and not roles.has_empty_cells(table, name)


def rank_groupings(table: RawTable, candidates: list[str], spacing: RowSpacing) -> list[list[str]]:
    """Return the `series` values for summed transactions, the likeliest first: the item, the entity, or none."""

    def find_column(noun: str) -> list[str]:
        forms = ("({}){}", "({})( ?name)?", "({}) (type|category|line|group)", ".+({})({}| name)?")
        names = (name for form in forms for name in candidates if has_name(name, form.format(noun, ID_SUFFIX)))
        return next(([name] for name in names if _can_group_by(table, name)), [])

    item = find_column("sku") or find_column(ITEM) or find_column("description|category")
    entity = find_column(ENTITY) or find_entity_columns(table, candidates, spacing, None)
    return [names for names in (item, list(dict.fromkeys(entity + item)) if entity else []) if names] + [[]]


def find_entity_columns(table: RawTable, candidates: list[str], spacing: RowSpacing, target: str | None) -> list[str]:
    """Return the `candidates` that identify the source of a reading of `target`. `spacing` is of all rows together.

    Such a column is named like an id; or the file lists its values one after the other over the same time range; or
    they alternate in time, where a status would persist. Numbers must also explain most of the changes of `target`.
    The attributes of transactions alternate too, so for those `target` is None, and only the second rule applies.
    """

    def is_entity(name: str) -> bool:
        if has_name(name, STATUS) or not _can_group_by(table, name):
            return False
        if roles.has_amount_name(name) and is_numeric_column(table, name):
            return False
        codes = table.get_text_column(name).codes
        change_count = np.count_nonzero(np.diff(codes[spacing.order]))
        is_grouped = change_count > np.count_nonzero(np.diff(codes)) == codes.max()
        if is_grouped or not target or has_name(name, roles.ID_NAME):
            return bool(is_grouped or target)
        if not is_numeric_column(table, name):
            random_change_count = len(codes) - np.sum(np.bincount(codes) ** 2) / len(codes)
            return has_name(name, ENTITY_NAME) or bool(change_count > MAJORITY * random_change_count)
        values = pd.Series(parse_numbers(table, target, infer_decimal_mark(table, [target])).values[spacing.order])
        return bool(values.groupby(codes[spacing.order]).diff().abs().mean() < MAJORITY * values.diff().abs().mean())

    return roles.drop_redundant_columns(table, list(filter(is_entity, candidates)))


def find_unit_columns(table: RawTable, candidates: list[str], target: str) -> list[str]:
    """Return the `candidates` that give `target` several currencies or units, judged by their name or their cells."""
    kinds = [UNIT] if has_name(target, roles.QUANTITY) else [CURRENCY, UNIT]

    def is_unit(name: str) -> bool:
        if is_numeric_column(table, name) or not roles.is_mostly_filled(table, name):
            return False
        texts = (texts := table.get_text_column(name).texts).filter(~match_pattern(texts, ""))
        matches = (has_name(name, names) or is_majority(match_pattern(texts, cells)) for names, cells in kinds)
        return len(texts) > 1 and any(matches)

    return list(filter(is_unit, candidates))


def infer_key(table: RawTable, time: list[str], candidates: list[str], series: list[str]) -> list[str]:
    """Return an id column, with a line number or item if needed, that is filled and unique in each file; or nothing."""

    def is_event_id(name: str) -> bool:
        if has_name(name, rf"{EVENT_ID}|.* {ORDER} ?id") and not has_name(name, f"(.* )?code|key|{LINE_NUMBER}(?<!id)"):
            # A count from 0 or 1 may restart in each export.
            return has_name(name, ORDER_ID) or not match_pattern(table.get_text_column(name).texts, "0*[01]").any()
        texts = roles.sample_filled_cells(table, name)
        is_other_id = has_name(name, rf".*({roles.CUSTOMER}|{ITEM}|{ENTITY}|card|zip|post|session).*")
        is_code = not is_other_id and match_pattern(texts, r"#\d+|[\w-]*(\pL[\w-]*\d|\d[\w-]*\pL)[\w-]*").all()
        return bool(is_code and count_groups(table, [name]) == count_groups(table, [name, *time]))

    def is_key(names: list[str]) -> bool:
        codes = roles.encode_groups(table, names)
        is_unique = all(np.bincount(codes[rows]).max() == 1 for _, rows in table.get_file_slices())
        is_filled = is_unique and not any(roles.has_empty_cells(table, name) for name in names)
        # A number that restarts in each file has several times.
        return is_filled and (not table.files or count_groups(table, [*names, *time]) == codes.max() + 1)

    lines = [[name] for name in candidates if has_name(name, LINE_NUMBER)]
    items = [[name] for name in candidates if has_name(name, roles.ITEM_NAME)]
    # An item's name may change between exports.
    items.sort(key=lambda item: (item[0] not in series, not has_name(item[0], rf".*({roles.ITEM_CODE}|{ID_SUFFIX})")))
    ids = filter(is_event_id, candidates)
    keys = ([name, *rest] for name in ids for rest in (*lines, [], *items) if name not in rest)
    return next(filter(is_key, keys), [])


def rank_sum_frequencies(spacing: RowSpacing) -> list[str]:
    """Return the `frequency` values for summed transactions, the likeliest first."""
    times = sort_unique(spacing.timestamps)
    grid = infer_timeline(times, np.diff(times), spacing.are_steps)
    is_dense = len(times) * grid.step_duration > (1 - roles.MIN_PATTERN_SHARE) * np.ptp(times)
    if spacing.are_steps or (is_dense and grid.step_duration > DAY):
        return [grid.name]
    if grid.step_duration < DAY and (np.ptp(times) < MIN_DAY_COUNT * DAY or (is_dense and grid.step_duration == HOUR)):
        return ["h", "D"]
    return ["D", "W"] if len(sort_unique(times // DAY)) * DAY > roles.MIN_PATTERN_SHARE * np.ptp(times) else ["W", "D"]


def rank_mean_frequencies(spacing: RowSpacing) -> list[str]:
    """Return the finest round `frequency` at which the series have a reading in most steps, and the coarser ones."""
    for index, frequency in enumerate(ROUND_FREQUENCIES):
        gaps = spacing.compute_gaps(duration := parse_frequency(frequency).timeline.step_duration)
        gaps = gaps[gaps > 0]
        # A gap of over a day is an outage, which counts once however long it is.
        density = len(gaps) / max(1, np.where(gaps * duration > DAY, 1, gaps).sum())
        if density > MAJORITY and np.mean(gaps > 1) < roles.MIN_PATTERN_SHARE:
            return list(ROUND_FREQUENCIES[index:])
    return ["W", "MS"]
