"""Checks that no file has two rows with the same identity."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from forecaster.core.observations import Observations
from forecaster.core.timeline import DAY
from forecaster.errors import InputError, format_count, format_list, truncate_text
from forecaster.ingestion.parsing.parser import ParsedTable

KEY_REMEDY = "Add a column such as the line number to `key`, or remove the repeated row."
FileSlices = list[tuple[str, slice]]


def reject_duplicate_keys(parsed: ParsedTable, files: FileSlices) -> None:
    """Raise `InputError` with code `duplicate_key` if two rows of one of `files` have the same `key`."""
    if parsed.rows.keys is None:
        return
    for _, file_slice in files:
        keys = parsed.rows.keys[file_slice]
        if len((encoded_keys := keys.dictionary_encode()).dictionary) == len(keys):
            continue
        codes = encoded_keys.indices.to_numpy()
        second = int(pd.Series(codes).duplicated().argmax())
        first = int(np.argmax(codes == codes[second]))
        raise InputError(
            f"this row has the same {format_list(parsed.schema.experiment.key)} as "
            f"{parsed.table.locate_row(file_slice.start + first)}, so `key` does not identify a row.",
            code="duplicate_key",
            setting="key",
            location=parsed.table.locate_row(file_slice.start + second),
            value=keys[second].as_py(),
            remedy=KEY_REMEDY,
        )


def reject_keys_across_blocks(file_name: str, blocks: Iterable[Observations]) -> Iterator[Observations]:
    """Yield the `blocks` of one file, and then raise `InputError` if two share a key. Only a hash of each is kept."""
    hashes = []
    keys = None
    for block in blocks:
        if keys is not None:
            hashes.append(pd.util.hash_array(keys.to_numpy(zero_copy_only=False), categorize=False))
        keys = block.keys
        yield block
    if hashes and keys is not None:
        hashes.append(pd.util.hash_array(keys.to_numpy(zero_copy_only=False), categorize=False))
        if count := np.count_nonzero(np.diff(np.sort(np.concatenate(hashes))) == 0):
            problem = f"the key of an earlier row is repeated in {format_count(int(count), 'row')}."
            raise InputError(problem, code="duplicate_key", setting="key", location=file_name, remedy=KEY_REMEDY)


def reject_duplicate_steps(parsed: ParsedTable, files: FileSlices) -> bool:
    """Raise `InputError` with code `duplicate_time` if two rows of one of `files` share a series and a step.

    Returns:
        Whether rows of different files do.
    """
    if isinstance(order := parsed.step_order, slice):
        return False
    rows = parsed.rows
    repeats = np.flatnonzero((np.diff(rows.positions[order]) == 0) & (np.diff(rows.series[order]) == 0))
    pairs = order[np.column_stack([repeats, repeats + 1])]
    pair_files = np.searchsorted([file_slice.stop for _, file_slice in files], pairs, "right")
    for first, second in pairs[pair_files[:, 0] == pair_files[:, 1]][:1]:
        experiment = parsed.schema.experiment
        series_id = rows.ids[rows.series[first]]
        timeline = parsed.schema.timeline.get_series_timeline(series_id)
        time = timeline.format_position(rows.positions[first])
        series_suffix = f' of series "{truncate_text(series_id)}"' if experiment.series else ""
        remedy = "Set `aggregate` to mean, sum or last to combine such rows, and `frequency` for their step."
        if not experiment.series:
            remedy += " If the file holds several series, name their column under `series`."
        if timeline.unit == "time" and timeline.step_duration < DAY and not experiment.timezone:
            remedy += " If the clocks went back then, set `timezone`."
        raise InputError(
            f"the time {time}{series_suffix} is at {parsed.table.locate_row(first)} too.",
            code="duplicate_time",
            setting="aggregate",
            location=parsed.table.locate_row(second),
            value=time,
            remedy=remedy,
        )
    return len(repeats) > 0
