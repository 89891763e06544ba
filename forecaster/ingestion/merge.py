"""The one rule by which incoming rows are merged with stored ones, in an update and among a dataset's files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from forecaster.config.schema import Experiment
from forecaster.core.labels import find_name_indices
from forecaster.core.observations import NO_POSITION, Observations
from forecaster.core.timeline import Timeline
from forecaster.errors import format_count
from forecaster.ingestion.coverage import match_intervals
from forecaster.ingestion.row_operations import (
    concatenate_rows,
    find_last_rows,
    find_steps,
    group_rows,
    overlay_steps,
    take_last_values,
)

Strategy = Literal["upsert", "append", "replace_range", "lossless"]
COMPARED_BITS = 32
"""Values are compared to this many binary digits, since a sum depends on the order of its terms in the later ones."""
CHANGE_VERBS = ("added", "replaced", "deleted")
NO_ROWS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class KeyMatches:
    """What an upsert found about its keys. The validator decides from it whether they identify a row."""

    repeated_count: int
    """The keys that occur more than once."""
    moved_count: int
    """Those of them that changed their step or series."""
    moved_example: str
    unmatched_count: int
    """The stored rows in the time range and the series of the new keys, whose own keys are not repeated."""
    unmatched_time_count: int
    """Their distinct times."""
    unrepeated_count: int
    """Those of them whose series, time and values no new key has either."""


@dataclass(frozen=True)
class Changes:
    """The position of each row with a target value that a merge added, replaced with another value, or deleted."""

    added: np.ndarray
    replaced: np.ndarray
    deleted: np.ndarray
    key_matches: tuple[KeyMatches, ...] = ()

    def __bool__(self) -> bool:
        return bool(len(self.added) or len(self.replaced) or len(self.deleted))

    def __add__(self, other: Changes) -> Changes:
        added, replaced, deleted = (np.append(getattr(self, verb), getattr(other, verb)) for verb in CHANGE_VERBS)
        return Changes(added, replaced, deleted, self.key_matches + other.key_matches)

    def describe(self, timeline: Timeline) -> str:
        """Return, for example, "added 7 rows (2024-03-01 to 2024-03-07), replaced 0 rows, deleted 0 rows"."""
        phrases = []
        for verb in CHANGE_VERBS:
            positions = getattr(self, verb)
            ends = np.unique([positions.min(), positions.max()]) if len(positions) else NO_ROWS
            times = f" ({' to '.join(timeline.format_positions(ends))})" if len(positions) else ""
            phrases.append(f"{verb} {format_count(len(positions), 'row')}{times}")
        return ", ".join(phrases)


NO_CHANGES = Changes(NO_ROWS, NO_ROWS, NO_ROWS)


class OverlapError(Exception):
    """The strategy cannot merge the incoming rows without losing or doubling the stored `rows`."""

    def __init__(self, rows: Observations) -> None:
        self.rows = rows


def choose_strategy(experiment: Experiment, requested: Strategy | None = None) -> Strategy:
    """Return `requested`, or else the `merge` setting, or else "upsert" wherever rows have an identity."""
    return requested or experiment.merge or ("upsert" if experiment.has_row_identity else "lossless")


def merge_rows(
    stored: Observations,
    incoming: Observations,
    strategy: Strategy,
    time_ranges: np.ndarray,
    targets: Sequence[str],
    independent_ids: Collection[str] = (),
) -> tuple[Observations, Changes]:
    """Merge `incoming` into `stored`. Both are source rows, or both are steps.

    - "upsert": a row replaces the stored one with its key, or else with its series and time. An empty cell does not.
    - "append": every row is added.
    - "replace_range": the rows replace all stored ones in `time_ranges`.
    - "lossless": the rows are added if their series have no stored row in `time_ranges`. Otherwise they must include
      every stored row of those ranges, which they then replace.

    Args:
        time_ranges: Half-open intervals of `incoming.times`, from the first to the last row of each export.
        targets: The columns whose values identify a row that has no key, together with its series and time.
        independent_ids: Series whose stored rows "lossless" does not require if `incoming` lacks the series.
    Returns:
        The merged rows, and what changed.
    Raises:
        OverlapError: If "lossless" would lose a row, or "append" would repeat a step.
    """
    are_steps = incoming.timestamps is None
    if strategy == "upsert" and not are_steps:
        return _upsert_by_key(stored, incoming, targets)
    new_rows = incoming[incoming.has_value(targets)]
    if are_steps and strategy in ("upsert", "append"):
        return overlay_steps(stored, incoming), _compare_steps(stored, new_rows, targets, strategy)
    is_in_range = match_intervals(stored.times, time_ranges)
    if not are_steps and (strategy == "append" or not is_in_range.any()):
        return concatenate_rows([stored, incoming]), replace(NO_CHANGES, added=new_rows.positions)
    is_named = (find_name_indices(stored.ids, incoming.ids) >= 0)[stored.series]
    has_value = stored.has_value(targets) & (stored.weights > 0)
    if strategy == "lossless":
        repeats_rows = (is_in_range & is_named & has_value).any()
        is_in_range &= is_named | (repeats_rows & (find_name_indices(stored.ids, independent_ids) < 0)[stored.series])
    old_rows = stored[is_in_range & has_value]
    if len(old_rows):
        old_rows, new_rows = _drop_matches(old_rows, new_rows, targets)
    if strategy == "lossless" and len(old_rows):
        raise OverlapError(old_rows)
    deleted_rows, added_rows = _drop_matches(old_rows, new_rows, ()) if len(old_rows) else (old_rows, new_rows)
    replaced_rows, _ = _drop_matches(old_rows, deleted_rows, ())
    layers = [stored[~is_in_range], incoming]
    merged = overlay_steps(*layers) if are_steps else concatenate_rows(layers)
    return merged, Changes(added_rows.positions, replaced_rows.positions, deleted_rows.positions)


def _quantize(values: np.ndarray) -> np.ndarray:
    """Return an integer for each float that is equal for floats that agree to `COMPARED_BITS`, and for NaN."""
    fractions, exponents = np.frexp(np.nan_to_num(values, nan=np.finfo(float).max / 2))
    return np.asarray(
        (np.ldexp(np.round(fractions * 2.0**COMPARED_BITS), exponents - COMPARED_BITS) + 0).view(np.int64)
    )


def _drop_matches(left: Observations, right: Observations, names: Sequence[str]) -> tuple[Observations, Observations]:
    """Remove, pair by pair, the rows of `left` and `right` that agree in series, time and the columns `names`."""
    rows = concatenate_rows([left, right])
    groups, group_count = group_rows(rows.series, rows.times, *(_quantize(rows.columns[name]) for name in names))

    def find_surplus(own_groups: np.ndarray, other_groups: np.ndarray) -> np.ndarray:
        occurrences = pd.Series(own_groups).groupby(own_groups, sort=False).cumcount().to_numpy()
        return np.asarray(occurrences >= np.bincount(other_groups, minlength=group_count)[own_groups])

    left_groups, right_groups = np.split(groups, [len(left)])
    return left[find_surplus(left_groups, right_groups)], right[find_surplus(right_groups, left_groups)]


def _find_differences(
    rows: Observations, stored: Observations, indices: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    """Return the mask of `rows` with a value that differs from that of their row `indices` in `stored`, or -1."""
    differs = indices < 0
    for name in names if len(stored) else ():
        values = rows.columns[name]
        differs |= ~np.isnan(values) & (_quantize(values) != _quantize(stored.columns[name][indices]))
    return differs


def _compare_steps(stored: Observations, new_steps: Observations, targets: Sequence[str], strategy: str) -> Changes:
    indices = find_steps(stored, new_steps)
    has_stored_value = np.append(stored.has_value(targets) & (stored.weights > 0), False)[indices]
    if strategy == "append" and has_stored_value.any():
        raise OverlapError(new_steps[has_stored_value])
    differs = _find_differences(new_steps, stored, indices, targets)
    positions = new_steps.positions
    return Changes(positions[differs & ~has_stored_value], positions[differs & has_stored_value], NO_ROWS)


def _upsert_by_key(
    stored: Observations, incoming: Observations, targets: Sequence[str]
) -> tuple[Observations, Changes]:
    """Keep the last row of each key; `incoming` may hold several files. Compacted rows have no key, and all stay."""
    assert incoming.keys is not None
    encoded_keys = incoming.keys.dictionary_encode()
    key_count = len(encoded_keys.dictionary)
    stored_codes = np.full(len(stored), -1)
    if stored.keys is not None:
        stored_codes = pc.index_in(stored.keys, encoded_keys.dictionary).fill_null(-1).to_numpy()
    codes = np.append(stored_codes, encoded_keys.indices.fill_null(-1).to_numpy())
    rows = concatenate_rows([stored, incoming])
    has_value = rows.has_value(targets)
    keyed_rows = np.flatnonzero(codes >= 0)
    # A row without a target value replaces none that has one.
    last_rows = find_last_rows(codes, key_count, keyed_rows[np.argsort(has_value[keyed_rows], kind="stable")])
    first_rows = find_last_rows(codes, key_count, keyed_rows[::-1])
    is_new = (first_rows >= len(stored)) | ~has_value[first_rows]
    is_moved = (rows.positions[last_rows] != rows.positions[first_rows]) | (
        rows.series[last_rows] != rows.series[first_rows]
    )
    new_rows = rows[last_rows[first_rows >= len(stored)]]
    is_unmatched = (stored_codes < 0) & (stored.times >= new_rows.times.min(initial=-NO_POSITION))
    key_matches = KeyMatches(
        int(np.count_nonzero(last_rows != first_rows)),
        int(is_moved.sum()),
        str(encoded_keys.dictionary[int(is_moved.argmax())]) if is_moved.any() else "",
        *_count_unmatched_rows(stored[is_unmatched], new_rows, targets),
    )
    differs = _find_differences(rows[last_rows], rows, first_rows, targets)
    differs |= rows.times[last_rows] != rows.times[first_rows]
    added = rows.positions[last_rows[(is_new | is_moved) & has_value[last_rows]]]
    replaced, deleted = (
        rows.positions[first_rows[mask & has_value[first_rows]]] for mask in (differs & ~is_moved, is_moved)
    )
    columns = {name: values.copy() for name, values in rows.columns.items()}
    for name, values in rows.columns.items():
        columns[name][last_rows] = take_last_values(values, codes, key_count, keyed_rows)
    is_kept = codes < 0
    is_kept[last_rows] = True
    return replace(rows, columns=columns)[is_kept], Changes(added, replaced, deleted, (key_matches,))


def _count_unmatched_rows(
    unmatched_rows: Observations, new_rows: Observations, targets: Sequence[str]
) -> tuple[int, int, int]:
    """Return the last three counts of `KeyMatches`."""
    is_named = (find_name_indices(unmatched_rows.ids, new_rows.ids) >= 0)[unmatched_rows.series]
    old_rows = unmatched_rows[is_named & (unmatched_rows.times <= new_rows.times.max(initial=NO_POSITION))]
    if not len(old_rows):
        return 0, 0, 0
    return len(old_rows), len(np.unique(old_rows.times)), len(_drop_matches(old_rows, new_rows, targets)[0])
