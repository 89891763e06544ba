"""Serializes data for a page's scripts: its charts, and the series and rows that fit within its size limit."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from forecaster.core.panel import SINGLE_SERIES_ID, Origins, Panel
from forecaster.reporting.charts.specification import Chart
from forecaster.reporting.html.column_encoding import encode_array, encode_columns, estimate_row_bytes
from forecaster.reporting.tables.series_summary import describe_flags, select_flagged_series

MAX_PAYLOAD_BYTES = 3_400_000
"""With its scripts, tables and images, a page then stays under 5 MB."""
MAX_PAYLOAD_SERIES = 2000
MIN_ROW_LIMIT = 400
"""The lowest per-series limit on history rows and on past forecast rows. Below it, series are omitted instead."""
MAX_ROW_LIMIT = 40_000
BYTES_PER_HISTORY_ROW = 14
BYTES_PER_SERIES = 200
MAX_OMITTED_IDS_SHARE = 0.2
"""The share of a payload that may list the ids of omitted series, so that a search can tell them from unknown ids."""


@dataclass(frozen=True)
class KeyedRows:
    keys: np.ndarray
    """The series key of each row, or -1 to omit the row."""
    frame: pd.DataFrame
    is_truncatable: bool = False
    """Whether a series' earlier rows may be dropped."""


@dataclass(frozen=True)
class PageData:
    """All data that a page could display. `series_summary` and the keys are defined in `tables.series_summary`."""

    ids: list[str]
    targets: list[str]
    levels: Sequence[str]
    series_summary: pd.DataFrame
    tables: dict[str, KeyedRows]
    settings: dict[str, Any]
    """Passed to `explorer.js`."""
    panel: Panel | None = None
    """Provides the history, and the id columns that describe a series."""
    requested_ids: Sequence[str] = ()

    def format_series_name(self, key: int) -> str:
        series = self.ids[key // len(self.targets)]
        target = self.targets[key % len(self.targets)]
        return target if self.ids == [SINGLE_SERIES_ID] else f"{series}, {target}" if len(self.targets) > 1 else series

    def format_series_fragment(self, key: int) -> str:
        """Return the URL fragment that selects a series, as `series_url.js` reads it."""
        series_index, target_index = divmod(key, len(self.targets))
        target_parameter = {"target": self.targets[target_index]} if len(self.targets) > 1 else {}
        return "#" + urlencode({"series": self.ids[series_index]} | target_parameter)


@dataclass(frozen=True)
class PagePayload:
    json_text: str
    """JSON that is safe within a script element."""
    included_series_count: int
    total_series_count: int
    score_labels: list[str]
    """The labels of the metrics that the explorer shows."""


def serialize_chart(chart: Chart) -> dict[str, Any]:
    """Return the data from which `chart.js` draws `chart`. Times become milliseconds since 1970."""
    marks = [
        {
            "kind": mark.kind,
            "label": mark.label,
            "color": mark.color,
            "x": encode_array(mark.x.astype("M8[us]").astype(float) / 1000 if mark.x.dtype.kind == "M" else mark.x),
            "y": encode_array(mark.y),
        }
        | ({} if mark.y_upper is None else {"yUpper": encode_array(mark.y_upper)})
        for mark in chart.segments
    ]
    scale = {"M": "time", "i": "integer"}.get(chart.marks[0].x.dtype.kind, "number")
    return {
        "marks": marks,
        "scale": scale,
        "isLogScale": chart.is_log_scale,
        "timeZone": chart.time_zone,
        "xLabel": chart.x_label,
        "yLabel": chart.y_label,
    }


def build_payload(page_data: PageData, max_bytes: float = MAX_PAYLOAD_BYTES) -> PagePayload:
    """Serialize as many series as fit in `max_bytes`. The series in `requested_ids` are added beyond that limit."""
    ranked_keys = _rank_keys(page_data)
    data_series = np.unique(_find_keys_with_data(page_data) // len(page_data.targets))
    id_bytes = len(json.dumps([page_data.ids[index] for index in data_series]))
    listed_series = data_series if id_bytes <= MAX_OMITTED_IDS_SHARE * max_bytes else None
    budget = max_bytes if listed_series is None else max_bytes - id_bytes
    key_count = len(page_data.series_summary)
    table_sizes = [
        (
            np.bincount(keyed_rows.keys + 1, minlength=key_count + 1)[1:],
            estimate_row_bytes(keyed_rows.frame),
            keyed_rows.is_truncatable,
        )
        for keyed_rows in page_data.tables.values()
    ]
    if page_data.panel:
        table_sizes.append(
            (np.repeat(page_data.panel.observed_lengths, len(page_data.targets)), BYTES_PER_HISTORY_ROW, True)
        )

    def estimate_bytes(keys: np.ndarray, row_limit: int) -> np.ndarray:
        table_bytes = (
            np.minimum(row_counts[keys], row_limit if is_truncatable else np.inf) * row_bytes
            for row_counts, row_bytes, is_truncatable in table_sizes
        )
        return np.asarray(sum(table_bytes) + BYTES_PER_SERIES)

    while True:
        row_limit = max(MIN_ROW_LIMIT, 3 * page_data.settings["steps"])
        selected_keys = ranked_keys[: max(1, int((np.cumsum(estimate_bytes(ranked_keys, row_limit)) <= budget).sum()))]
        while row_limit < MAX_ROW_LIMIT and estimate_bytes(selected_keys, row_limit * 5 // 4).sum() <= budget:
            row_limit = row_limit * 5 // 4
        # The size of the names and time labels is known only after serialization.
        if (
            len(json_text := _serialize_series(page_data, selected_keys, row_limit, listed_series)) <= max_bytes
            or budget < max_bytes / 1000
        ):
            break
        budget = 0.9 * max_bytes / len(json_text) * min(budget, estimate_bytes(selected_keys, row_limit).sum())
    if page_data.requested_ids:
        selected_keys = np.union1d(
            selected_keys, np.flatnonzero(np.repeat(_get_requested_mask(page_data), len(page_data.targets)))
        )
        json_text = _serialize_series(page_data, selected_keys, row_limit, listed_series)
    included_series = np.unique(selected_keys // len(page_data.targets))
    total_count = len(np.union1d(data_series, included_series))
    scores = page_data.tables["scores"].frame
    score_labels = [page_data.settings["metric"], "MAE", "WAPE %", "Bias %"] if len(scores) else []
    score_labels += ["Coverage"] if scores["coverage"].notna().any() else []
    return PagePayload(json_text, len(included_series), total_count, score_labels)


def _get_requested_mask(page_data: PageData) -> np.ndarray:
    return np.asarray(pd.Index(page_data.ids).isin(page_data.requested_ids))


def _find_keys_with_data(page_data: PageData) -> np.ndarray:
    return np.flatnonzero(page_data.series_summary["size"].notna() | bool(page_data.panel))


def _rank_keys(page_data: PageData) -> np.ndarray:
    """Order keys by their best rank in any order that the page offers, so that each order starts with its true top.

    Size, error and bias are ranked within each level and target, and the last two for each scored forecast.
    """
    table = page_data.series_summary.iloc[_find_keys_with_data(page_data)]
    target_count = len(page_data.targets)
    level_codes = pd.factorize(np.array(page_data.levels or [""] * len(page_data.ids)))[0]

    def rank_values(values: pd.Series, *group_columns: np.ndarray) -> pd.Series:
        keys = values.index.to_numpy()
        groups = [level_codes[keys // target_count], keys % target_count, *group_columns]
        return values.groupby(groups).rank("first", ascending=False)

    def rank_in_order(keys: np.ndarray) -> pd.Series:
        return pd.Series(np.arange(len(keys)) + 1, keys)

    scores = page_data.tables["scores"].frame
    rankings = [
        rank_values(table["size"].fillna(-1)),
        *(rank_values(scores[name].abs(), scores["name"].to_numpy()) for name in ("error", "bias")),
        rank_in_order(select_flagged_series(table).index.to_numpy()),
    ]
    if alerts := page_data.tables.get("alerts"):
        rankings.append(rank_in_order(pd.unique(alerts.keys[alerts.keys >= 0])))
    best_ranks = pd.concat(rankings).groupby(level=0).min()
    return np.asarray(best_ranks.sort_values(kind="stable").index[:MAX_PAYLOAD_SERIES], np.int64)


def _serialize_series(page_data: PageData, keys: np.ndarray, row_limit: int, listed_series: np.ndarray | None) -> str:
    """`listed_series` are the indices of the series whose ids are included even if their rows are not."""
    keys = np.sort(keys)
    tables = page_data.tables | (
        {"history": _build_history_rows(page_data.panel, keys, row_limit)} if page_data.panel else {}
    )
    index_by_key = np.full(len(page_data.series_summary) + 1, -1)
    index_by_key[keys] = np.arange(len(keys))
    document = {"series": encode_columns(_build_series_metadata(page_data, keys)), "tables": {}} | page_data.settings
    if listed_series is not None:
        omitted_series = np.setdiff1d(listed_series, keys // len(page_data.targets))
        document["omittedIds"] = [page_data.ids[index] for index in omitted_series]
    for name, rows in tables.items():
        row_indices = np.flatnonzero(index_by_key[rows.keys] >= 0)
        row_indices = row_indices[np.argsort(series_indices := index_by_key[rows.keys[row_indices]], kind="stable")]
        counts = np.bincount(series_indices, minlength=len(keys))
        kept_counts = np.minimum(counts, row_limit) if rows.is_truncatable else counts
        row_indices = row_indices[np.arange(len(row_indices)) >= np.repeat(np.cumsum(counts) - kept_counts, counts)]
        spans = pd.DataFrame(
            {"start": np.cumsum(kept_counts) - kept_counts, "count": kept_counts, "droppedCount": counts - kept_counts}
        )
        document["tables"][name] = {
            "spans": encode_columns(spans),
            "columns": encode_columns(rows.frame.take(row_indices)),
        }
    return htmlsafe_json_dumps(document, separators=(",", ":"))


def _build_series_metadata(page_data: PageData, keys: np.ndarray) -> pd.DataFrame:
    table = page_data.series_summary.iloc[keys]
    (series, target) = np.divmod(keys, len(page_data.targets))
    id_columns = page_data.panel.keys if page_data.panel and len(page_data.panel.keys) > 1 else {}
    flagged = select_flagged_series(table)
    return table[
        table.columns.intersection(["size", "error", "bias", "digits", "forecast_mean", "recent_mean"])
    ].assign(
        id=[page_data.ids[index] for index in series],
        target=[page_data.targets[index] for index in target],
        name=list(map(page_data.format_series_name, keys)),
        level=[page_data.levels[index] if page_data.levels else "" for index in series],
        description=[
            " · ".join(f"{name} {values[index]}" for name, values in id_columns.items() if values[index] is not None)
            for index in series
        ],
        reasons=pd.Series(list(map(describe_flags, flagged.itertuples())), flagged.index, object),
        flagPriority=pd.Series(np.arange(len(flagged), 0, -1.0), flagged.index),
        isRequested=_get_requested_mask(page_data)[series],
    )


def _build_history_rows(panel: Panel, keys: np.ndarray, row_limit: int) -> KeyedRows:
    series, target = np.divmod(keys, len(panel.target_names))
    row_ranges = Origins.from_ranges(
        np.maximum(panel.observed_lengths[series] - row_limit, 0), panel.observed_lengths[series]
    )
    rows = Origins(series[row_ranges.series], row_ranges.rows)
    frame = pd.DataFrame(
        {
            "time": panel.format_times(rows),
            "actual": panel.targets[panel.get_flat_rows(rows), target[row_ranges.series]],
        }
    )
    return KeyedRows(keys[row_ranges.series], frame)
