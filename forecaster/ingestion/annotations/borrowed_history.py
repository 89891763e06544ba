"""Prepends the rows of another series to a successor or a launch, as input for models."""

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Panel, make_span_mask
from forecaster.ingestion.annotations.peers import choose_representative_peers


@dataclass(frozen=True)
class HistoryCopy:
    """The series `destination` takes the rows of the series `source`, with the targets multiplied by `factors`."""

    destination: int
    source: int
    factors: np.ndarray | float = 1.0


def borrow_from_predecessors(panel: Panel, predecessors: np.ndarray) -> Panel:
    """Prepend to each series the history of the series with its index in `predecessors`, unless that is -1."""
    graph = {int(series): [int(predecessors[series])] for series in np.flatnonzero(predecessors >= 0)}
    order = TopologicalSorter(graph).static_order()
    return _copy_histories(panel, [HistoryCopy(series, graph[series][0]) for series in order if series in graph])


def borrow_from_peers(panel: Panel, experiment: Experiment) -> Panel:
    """Give each open series without a value the history of a similar series. Without one, it is closed."""
    has_values = np.logical_or.reduceat(~np.isnan(panel.targets).all(axis=1), panel.offsets[:-1])
    is_open = find_name_indices(panel.ids, panel.closed_ids) < 0
    if not len(launches := np.flatnonzero(is_open & ~has_values)):
        return panel
    is_candidate = is_open & (panel.observed_lengths > 0) & get_bottom_level_mask(panel)
    if panel.end_position is None or not is_candidate.any():
        return replace(panel, closed_ids=[*panel.closed_ids, *(panel.ids[series] for series in launches)])
    peers = choose_representative_peers(panel, launches, np.flatnonzero(is_candidate), experiment.primary_cycle)
    return _copy_histories(
        panel, [HistoryCopy(series, *peer) for series, peer in zip(launches.tolist(), peers, strict=True)]
    )


def _copy_histories(panel: Panel, copies: list[HistoryCopy]) -> Panel:
    """Apply `copies` in order. Each fills the past rows that precede the lifetime of its destination."""
    if not copies:
        return panel
    assert panel.lifetimes
    starts = panel.start_positions.copy()
    for copy in copies:
        starts[copy.destination] = min(starts[copy.destination], starts[copy.source])
    panel = _extend_backwards(panel, starts)
    lifetimes = panel.lifetimes
    assert lifetimes
    stops = starts + panel.lengths
    past_stops = stops if panel.end_position is None else np.minimum(stops, panel.end_position + 1)
    flat_shifts = panel.offsets[:-1] - starts
    first_value_rows = np.zeros(len(starts), int)
    for copy in copies:
        stop = min(lifetimes.starts[copy.destination], past_stops[copy.destination], past_stops[copy.source])
        positions = np.arange(starts[copy.source], stop)
        destination_rows, source_rows = positions + flat_shifts[copy.destination], positions + flat_shifts[copy.source]
        for values in panel.covariates.values():
            values[destination_rows] = values[source_rows]
        is_alive = positions < lifetimes.stops[copy.source]
        panel.targets[destination_rows[is_alive]] = panel.targets[source_rows[is_alive]] * copy.factors
        targets = panel.targets[panel.offsets[copy.destination] : panel.offsets[copy.destination + 1]]
        first_value_rows[copy.destination] = np.argmax(~np.isnan(targets).all(axis=1))
    return panel.slice_rows(first_value_rows, panel.lengths)


def _extend_backwards(panel: Panel, start_positions: np.ndarray) -> Panel:
    """Return a copy of `panel` that is padded with NaN from `start_positions`, shape [series]."""
    padding = panel.start_positions - start_positions
    offsets = np.append(0, np.cumsum(panel.lengths + padding))
    is_original = make_span_mask(offsets[-1], offsets[:-1] + padding, panel.lengths)

    def pad_rows(values: np.ndarray, fill_value: float = np.nan) -> np.ndarray:
        result = np.full((offsets[-1], *values.shape[1:]), fill_value, values.dtype)
        result[is_original] = values
        return result

    return replace(
        panel,
        offsets=offsets,
        start_positions=start_positions,
        observed_lengths=(panel.observed_lengths + padding) * (panel.observed_lengths > 0),
        targets=pad_rows(panel.targets),
        covariates={name: pad_rows(values) for name, values in panel.covariates.items()},
        is_excluded=None if panel.is_excluded is None else pad_rows(panel.is_excluded, False),
    )
