"""Multiple series on one timeline, concatenated in flat arrays. A single series is a panel of size 1."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.timeline import Timeline
from forecaster.core.vintages import VintageTable

SINGLE_SERIES_ID = "all"


@dataclass(frozen=True)
class Origins:
    """Forecast origins: pairs of a series index and the last visible row, counted from the start of that series."""

    series: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | np.ndarray) -> Origins:
        return Origins(self.series[index], self.rows[index])

    def __add__(self, other: Origins) -> Origins:
        return Origins(np.concatenate([self.series, other.series]), np.concatenate([self.rows, other.rows]))

    def find_indices(self, queries: Origins) -> np.ndarray:
        """Return the index in `self` of each origin in `queries`, or -1 where it is absent."""
        return np.asarray(pd.Index(self.codes).get_indexer(queries.codes))

    @property
    def codes(self) -> np.ndarray:
        """One int64 per origin, which sorts by series and then by row."""
        return np.asarray((self.series.astype(np.int64) << 32) + self.rows)

    def union(self, other: Origins) -> Origins:
        """Return the sorted, distinct origins of `self` and `other`."""
        combined = self + other
        return combined[np.unique(combined.codes, return_index=True)[1]]

    def subsample(self, limit: int) -> Origins:
        """Return a deterministic random sample of at most `limit` origins, in their original order."""
        if len(self) <= limit:
            return self
        return self[np.sort(np.random.default_rng(0).choice(len(self), limit, replace=False))]

    @staticmethod
    def from_ranges(starts: np.ndarray, stops: np.ndarray, stride: int = 1) -> Origins:
        """Build the origins `range(starts[i], stops[i], stride)` for each series i."""
        counts = np.maximum(-((starts - stops) // stride), 0)
        series = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        rows = np.arange(len(series), dtype=np.int32) * stride
        rows += np.repeat((starts - (np.cumsum(counts) - counts) * stride).astype(np.int32), counts)
        return Origins(series, rows)


@dataclass(frozen=True)
class Lifetimes:
    """The half-open range of positions in which each series exists. Its earlier rows are borrowed from another one."""

    starts: np.ndarray
    stops: np.ndarray


@dataclass(frozen=True)
class Panel:
    """The targets and covariates of all series. A flat row indexes the concatenated arrays."""

    ids: list[str]
    offsets: np.ndarray
    """Shape [series + 1]. Series i occupies the flat rows `offsets[i]:offsets[i + 1]`."""
    start_positions: np.ndarray
    """The timeline position of the first row of each series, shape [series]."""
    observed_lengths: np.ndarray
    """The row count up to the last target value, shape [series]. Later rows hold future covariates.

    It is 0 for a launch, so no model is fitted on the history that a launch borrows.
    """
    timeline: Timeline
    target_names: list[str]
    targets: np.ndarray
    """Shape [row, target]. NaN where missing."""
    covariates: dict[str, np.ndarray]
    """An array of shape [row] per past or future covariate. A categorical value is its index in `categories`."""
    static: dict[str, np.ndarray]
    """An array of shape [series] per static covariate."""
    categories: dict[str, list[str]]
    keys: dict[str, list[Any]] = field(default_factory=dict)
    """The value of each series in each id or hierarchy column: a string or integer, or None if aggregated over."""
    levels: list[str] = field(default_factory=list)
    """The hierarchy level of each series, or empty. Aggregates precede the bottom-level series."""
    end_position: int | None = None
    """The timeline position of the last step, if all series share one."""
    closed_ids: list[str] = field(default_factory=list)
    """The series whose observations stopped long before `end_position`."""
    units: dict[str, str] = field(default_factory=dict)
    """The unit suffix that followed the numbers of each column in the source data."""
    vintage_tables: tuple[VintageTable, ...] = ()
    """Vintages of some future covariates, read instead of their rows after an origin. Later tables take precedence."""
    lifetimes: Lifetimes | None = None
    """Set only in a model panel, which is derived from the stored one and its annotations."""
    is_excluded: np.ndarray | None = None
    """Likewise. Shape [row]: the rows whose targets are missing because of `exclude`."""

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def vintage_covariates(self) -> list[str]:
        """The names of the covariates in `vintage_tables`."""
        return [name for name in self.covariates if any(name in table.names for table in self.vintage_tables)]

    def with_covariate(self, name: str, values: np.ndarray) -> Panel:
        """Set the covariate `name` to `values`, shape [row], and drop its vintages so that every origin sees them."""
        vintage_tables = tuple(table.drop_covariate(name) for table in self.vintage_tables)
        return replace(self, covariates=self.covariates | {name: values}, vintage_tables=vintage_tables)

    @property
    def last_observed_origins(self) -> Origins:
        """The last observed row of each series that has one."""
        return Origins(np.arange(len(self.ids)), self.observed_lengths - 1)[self.observed_lengths > 0]

    @property
    def forecast_origins(self) -> Origins:
        """The origins of out-of-sample forecasts. Closed series have none."""
        if self.end_position is None:
            return self.last_observed_origins
        origins = Origins(np.arange(len(self.ids)), self.end_position - self.start_positions)
        return origins[~pd.Index(self.ids).isin(self.closed_ids)] if self.closed_ids else origins

    def get_positions(self, origins: Origins) -> np.ndarray:
        """Return the timeline position of each origin."""
        return np.asarray(self.start_positions[origins.series] + origins.rows)

    def is_within_lifetime(self, origins: Origins, leads: np.ndarray) -> np.ndarray:
        """Return whether each origin's series exists `leads` steps after it, shape [origin, step]."""
        if not self.lifetimes:
            return np.ones((len(origins), len(leads)), bool)
        positions = self.get_positions(origins)[:, None] + leads
        starts, stops = self.lifetimes.starts[origins.series, None], self.lifetimes.stops[origins.series, None]
        return np.asarray((positions >= starts) & (positions < stops))

    def is_active_at(self, origins: Origins) -> np.ndarray:
        """Return whether each origin's series exists then, shape [origin]."""
        return np.asarray(self.is_within_lifetime(origins, np.arange(1))[:, 0])

    def expose_borrowed_history(self) -> Panel:
        """Return the panel in which the rows that a launch borrows count as observed, as its forecast requires."""
        if self.end_position is None or self.observed_lengths.all():
            return self
        past_lengths = np.minimum(self.end_position + 1 - self.start_positions, self.lengths)
        return replace(self, observed_lengths=np.where(self.observed_lengths > 0, self.observed_lengths, past_lengths))

    def sample_origins(self, origins: Origins, limit: int) -> Origins:
        """Return a deterministic sample of about `limit` of `origins`.

        The series of a hierarchy are forecast together, so there all origins at a sampled position are kept.
        """
        if not self.levels or len(origins) <= limit:
            return origins.subsample(limit)
        positions = np.unique(self.get_positions(origins))
        sampled_positions = np.random.default_rng(0).permutation(positions)[: max(1, limit // len(self.ids))]
        return origins[np.isin(self.get_positions(origins), sampled_positions)]

    def select_series(self, series_mask: np.ndarray) -> Panel:
        """Return the series that the boolean `series_mask`, shape [series], selects."""
        return self._index_series(series_mask, self.repeat_per_row(series_mask))

    def slice_series(self, series: slice) -> Panel:
        """Return a view of the adjacent `series`, which has a start and a stop."""
        return self._index_series(series, slice(self.offsets[series.start], self.offsets[series.stop]))

    def _index_series(self, series: np.ndarray | slice, rows: np.ndarray | slice) -> Panel:
        def index_list[Item](items: list[Item]) -> list[Item]:
            return items[series] if isinstance(series, slice) else list(compress(items, series))

        return replace(
            self,
            ids=index_list(self.ids),
            offsets=np.append(0, np.cumsum(self.lengths[series])),
            start_positions=self.start_positions[series],
            observed_lengths=self.observed_lengths[series],
            targets=self.targets[rows],
            covariates={name: values[rows] for name, values in self.covariates.items()},
            static={name: values[series] for name, values in self.static.items()},
            keys={name: index_list(values) for name, values in self.keys.items()},
            levels=index_list(self.levels),
            lifetimes=self.lifetimes and Lifetimes(self.lifetimes.starts[series], self.lifetimes.stops[series]),
            is_excluded=None if self.is_excluded is None else self.is_excluded[rows],
        )

    def encode_series_attributes(self, static_names: Iterable[str]) -> np.ndarray:
        """Return codes, shape [attribute, series], of `keys` and of the covariates `static_names`; -1 if missing."""
        columns = [*self.keys.values(), *(self.static[name] for name in static_names)]
        codes = [pd.factorize(pd.Series(values, dtype=object))[0] for values in columns]
        return np.array(codes, int).reshape(-1, len(self.ids))

    def get_flat_rows(self, origins: Origins) -> np.ndarray:
        """Return the index of each origin in the flat arrays."""
        return np.asarray(self.offsets[origins.series] + origins.rows)

    def repeat_per_row(self, values: np.ndarray) -> np.ndarray:
        """Expand `values` from shape [series, ...] to [row, ...]."""
        return np.repeat(values, self.lengths, axis=0)

    def slice_rows(self, starts: np.ndarray | int, stops: np.ndarray) -> Panel:
        """Slice each series to a range of its rows.

        Args:
            starts: The first row within each series: a scalar, or shape [series].
            stops: The exclusive last row, shape [series]. Rows past the end of a series are padded with NaN.
        Returns:
            The sliced panel; `self` if the ranges match the existing rows.
        """
        starts = np.clip(starts, 0, np.maximum(stops, 0)) + np.zeros_like(stops)
        lengths = np.maximum(stops - starts, 0)
        if not starts.any() and np.array_equal(lengths, self.lengths):
            return self
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        copy_lengths = np.clip(self.lengths - starts, 0, lengths)
        source_mask = make_span_mask(
            self.offsets[-1], self.offsets[:-1] + np.minimum(starts, self.lengths), copy_lengths
        )
        destination_mask = make_span_mask(offsets[-1], offsets[:-1], copy_lengths)

        def copy_rows(values: np.ndarray) -> np.ndarray:
            result = np.full((offsets[-1], *values.shape[1:]), np.nan)
            for destination_column, source_column in zip(np.atleast_2d(result.T), np.atleast_2d(values.T), strict=True):
                destination_column[destination_mask] = source_column[source_mask]
            return result

        return replace(
            self,
            offsets=offsets,
            start_positions=self.start_positions + starts,
            observed_lengths=np.clip(self.observed_lengths - starts, 0, lengths),
            targets=copy_rows(self.targets),
            covariates={name: copy_rows(values) for name, values in self.covariates.items()},
            is_excluded=None if self.is_excluded is None else copy_rows(self.is_excluded) == 1,
        )

    def get_future_targets(self, origins: Origins, leads: np.ndarray, stops: np.ndarray | None = None) -> np.ndarray:
        """Gather the target values after each origin.

        Args:
            origins: The forecast origins.
            leads: The distances from the origin in steps, shape [step].
            stops: The exclusive last readable row, shape [series]. None allows all observed rows.
        Returns:
            Shape [origin, step, target]. NaN at and after the stop of each series.
        """
        stops = self.observed_lengths if stops is None else np.minimum(stops, self.observed_lengths)
        is_in_range = origins.rows[:, None] + leads < stops[origins.series, None]
        values = self.targets[np.where(is_in_range, self.get_flat_rows(origins)[:, None] + leads, 0)]
        values[~is_in_range] = np.nan
        return np.asarray(values)

    def iter_timelines(self) -> Iterator[tuple[Timeline, np.ndarray]]:
        """Yield each distinct timeline, with a mask of shape [series] of the series that use it."""
        if not self.timeline.series_overrides:
            yield self.timeline, np.ones(len(self.ids), bool)
            return
        codes, timelines = pd.factorize(
            pd.Series([self.timeline.get_series_timeline(series_id) for series_id in self.ids])
        )
        for code, timeline in enumerate(timelines):
            yield timeline, codes == code

    def format_times(self, origins: Origins) -> pd.Categorical:
        """Return the time label of each (series, row) pair in `origins`."""
        positions = self.get_positions(origins)
        if not self.timeline.series_overrides:
            inverse, unique_positions = pd.factorize(positions, sort=True)
            return pd.Categorical.from_codes(
                inverse, pd.Index(self.timeline.format_positions(unique_positions), dtype="str")
            )
        codes = np.zeros(len(origins), np.int32)
        code_by_label = dict[str, int]()
        for timeline, series_mask in self.iter_timelines():
            origin_mask = series_mask[origins.series]
            inverse, unique_positions = pd.factorize(positions[origin_mask], sort=True)
            label_codes = [
                code_by_label.setdefault(label, len(code_by_label))
                for label in timeline.format_positions(unique_positions)
            ]
            codes[origin_mask] = np.array(label_codes, np.int32)[inverse]
        return pd.Categorical.from_codes(codes, pd.Index(list(code_by_label), dtype="str"))

    def format_time(self, series: int, row: int) -> str:
        return self.timeline.get_series_timeline(self.ids[series]).format_position(
            int(self.start_positions[series] + row)
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "ids": self.ids,
            "offsets": self.offsets,
            "first": self.start_positions,
            "known": self.observed_lengths,
            "timeline": self.timeline.to_state(),
            "target_names": self.target_names,
            "targets": self.targets,
            "covariates": self.covariates,
            "static": self.static,
            "categories": self.categories,
            "keys": [[name, values] for name, values in self.keys.items()],
            "levels": self.levels,
            "end": self.end_position,
            "closed": self.closed_ids,
            "units": [[name, unit] for name, unit in self.units.items()],
            "issues": [table.to_state() for table in self.vintage_tables],
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> Panel:
        return Panel(
            ids=state["ids"],
            offsets=state["offsets"],
            start_positions=state["first"],
            observed_lengths=state["known"],
            timeline=Timeline.from_state(state["timeline"]),
            target_names=state["target_names"],
            targets=state["targets"],
            covariates=state["covariates"],
            static=state["static"],
            categories=state["categories"],
            keys=dict(state["keys"]),
            levels=state["levels"],
            end_position=state["end"],
            closed_ids=state["closed"],
            units=dict(state["units"]),
            vintage_tables=tuple(map(VintageTable.from_state, state["issues"])),
        )

    @cached_property
    def targets_hash(self) -> str:
        return compute_digest(
            self.ids,
            self.timeline.name,
            self.start_positions,
            self.observed_lengths,
            self.slice_rows(0, self.observed_lengths).targets,
        )

    @property
    def data_hash(self) -> str:
        vintage_arrays = (values for table in self.vintage_tables for values in (table.keys, table.values))
        return compute_digest(
            self.targets_hash, self.categories, *self.covariates.values(), *self.static.values(), *vintage_arrays
        )


def compute_digest(*parts: object) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `parts`: an array's bytes, or else the `repr`."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return hasher.hexdigest()[:32]


def make_span_mask(mask_length: int, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a boolean mask that is true in the sorted, non-overlapping spans given by `starts` and `lengths`."""
    edges = np.column_stack([starts, starts + lengths]).ravel()
    return np.repeat(np.arange(len(edges) + 1) % 2 == 1, np.diff(edges, prepend=0, append=mask_length))


def find_series_indices(offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the series index of each of the flat `rows`, given `Panel.offsets`."""
    return np.searchsorted(offsets, rows, "right") - 1
