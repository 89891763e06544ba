"""Splits a panel's values and the source rows into time chunks, most of which are unchanged when rows are appended."""

import json
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from forecaster.core.observations import Observations, SourceRows
from forecaster.core.panel import Origins, Panel, compute_digest

MUTABLE_STEP_COUNT = 32
"""The minimum number of latest steps in the last chunk, since updates may correct them."""
State = dict[str, Any]


def _get_row_positions(start_positions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    rows = Origins.from_ranges(np.zeros_like(start_positions), np.diff(offsets))
    return np.asarray(start_positions[rows.series] + rows.rows)


def split_into_chunks(panel: Panel) -> tuple[State, dict[str, State]]:
    """Split a panel into metadata and content-addressed chunks.

    The chunk lengths follow the binary digits of the step count, so there are few chunks, and each row is rewritten
    only a few times.

    Returns:
        The state of `panel` with a chunk index instead of its values, and the chunks by content hash.
    """
    positions = _get_row_positions(panel.start_positions, panel.offsets)
    start = int(panel.start_positions.min())
    immutable_step_count = (
        max(int((panel.start_positions + panel.observed_lengths).max()) - start - MUTABLE_STEP_COUNT, 0)
        // MUTABLE_STEP_COUNT
        * MUTABLE_STEP_COUNT
    )
    stops = sorted(
        {start + (immutable_step_count >> bit << bit) for bit in range(immutable_step_count.bit_length())}
        | {int(positions.max()) + 1}
    )
    chunk_index = list[list[Any]]()
    chunks = {}
    for stop in stops:
        row_mask = (positions >= start) & (positions < stop)
        values = [panel.targets[row_mask], *(column[row_mask] for column in panel.covariates.values())]
        bounds = start if chunk_index else -np.inf, stop if stop < stops[-1] else np.inf
        vintage_arrays = [
            [table.keys, table.values] for table in (source.slice_positions(*bounds) for source in panel.vintage_tables)
        ]
        chunk_hash = compute_digest(*values, len(values[0]), *chain(*vintage_arrays))
        chunks[chunk_hash] = {"targets": values[0], "covariates": values[1:], "issued": vintage_arrays}
        chunk_index.append([chunk_hash, start, start := stop])
    table_states = [table.to_state() | {"keys": None, "values": None} for table in panel.vintage_tables]
    overrides = {"targets": None, "covariates": list(panel.covariates), "issues": table_states, "pieces": chunk_index}
    return panel.to_state() | overrides, chunks


def merge_chunks(state: State, read_chunk: Callable[[str], State]) -> State:
    """Invert `split_into_chunks`. `read_chunk` loads a chunk by its hash.

    Raises:
        ValueError: The chunks do not hold the number of rows that `state` declares.
    """
    chunks = [(read_chunk(name), start, stop) for name, start, stop in state["pieces"]]
    if sum(len(chunk["targets"]) for chunk, *_ in chunks) != state["offsets"][-1]:
        raise ValueError("rows are missing")
    positions = _get_row_positions(state["first"], state["offsets"])
    targets = np.full((len(positions), len(state["target_names"])), np.nan)
    covariates = {name: np.full(len(positions), np.nan) for name in state["covariates"]}
    for chunk, start, stop in chunks:
        row_mask = (positions >= start) & (positions < stop)
        for destination, chunk_values in zip(
            [targets, *covariates.values()], [chunk["targets"], *chunk["covariates"]], strict=True
        ):
            destination[row_mask] = chunk_values
    table_states = [
        table_state
        | {
            "keys": np.concatenate([keys for keys, _ in vintage_arrays]),
            "values": np.concatenate([values for _, values in vintage_arrays]),
        }
        for table_state, *vintage_arrays in zip(
            state["issues"], *(chunk["issued"] for chunk, *_ in chunks), strict=True
        )
    ]
    return state | {"targets": targets, "covariates": covariates, "issues": table_states}


def split_source_rows(source_rows: SourceRows) -> tuple[State, dict[str, State]]:
    """Return the content of source.npz, and content-addressed chunks of the rows.

    The chunk boundaries follow the binary digits of the last position, so they stay when earlier rows are dropped.
    """
    chunks = {}
    for rows in filter(len, source_rows.parts):
        immutable_stop = (int(rows.positions.max()) - MUTABLE_STEP_COUNT) // MUTABLE_STEP_COUNT * MUTABLE_STEP_COUNT
        boundaries = np.unique(immutable_stop >> np.arange(63) << np.arange(63))
        chunk_indices = np.searchsorted(boundaries, rows.positions, "right")
        for index in np.flatnonzero(np.bincount(chunk_indices)):
            chunk = rows[chunk_indices == index].to_state()
            chunks[compute_digest(json.dumps(chunk, default=compute_digest))] = chunk
    state = {
        "coverage": source_rows.coverage,
        "last_time": source_rows.last_time,
        "compacted_until": source_rows.compacted_until,
        "chunks": list(chunks),
    }
    return state, chunks


def merge_source_chunks(state: State, read_chunk: Callable[[str], State]) -> SourceRows:
    """Invert `split_source_rows`. `read_chunk` loads a chunk by its hash."""
    parts = [Observations.from_state(read_chunk(name)) for name in state["chunks"]]
    return SourceRows(parts, state["coverage"], state["last_time"], state["compacted_until"])
