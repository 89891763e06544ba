"""Merges new source rows into a run's, and aggregates the steps that they change."""

from dataclasses import replace

import numpy as np

from forecaster.core.observations import Observations, SourceRows
from forecaster.ingestion.aggregation import aggregate_rows
from forecaster.ingestion.base.heuristics import MAJORITY
from forecaster.ingestion.coverage import get_covered_steps, match_intervals
from forecaster.ingestion.exports import compact_parts, make_overlap_error, merge_export
from forecaster.ingestion.loader import Loader
from forecaster.ingestion.merge import NO_CHANGES, Changes, OverlapError, Strategy, merge_rows
from forecaster.ingestion.row_operations import find_steps, overlay_steps


def merge_source_rows(
    stored_steps: Observations,
    stored: SourceRows,
    export: SourceRows,
    strategy: Strategy,
    loader: Loader,
    independent_ids: list[str],
) -> tuple[Observations, Observations, SourceRows, Changes]:
    """Merge `export` into the `stored` rows, or into the totals `stored_steps` where the run no longer has the rows.

    Args:
        loader: The loader of `export`.
        independent_ids: As for `merge_export`.
    Returns:
        All steps, the steps that were aggregated again, the merged source rows, and the changes.
    """
    schema = loader.schema
    name = loader.source_name
    (incoming,) = export.parts
    is_old = incoming.positions < stored.compacted_until
    recent_export = replace(export, parts=[incoming[~is_old]])
    merged, changes = merge_export(stored, recent_export, strategy, schema, name, independent_ids)
    merged = compact_parts(merged, schema, name)
    (rows,) = merged.parts
    last_step = schema.timeline.assign_steps(np.array([stored.last_time]))
    changed_positions = np.concatenate([incoming.positions, changes.replaced, changes.deleted, last_step])
    # A step before the new rows may be complete only now.
    first_step = max(int(changed_positions.min()) - 1, stored.compacted_until)
    schema = loader.add_readings(rows)
    steps = aggregate_rows(rows[rows.positions >= first_step], schema, merged.coverage, loader.notices)
    is_stale = stored_steps.positions >= first_step
    stored_steps = stored_steps.clear_values(schema.experiment.target, is_stale)
    stored_steps = replace(stored_steps, weights=stored_steps.weights * ~is_stale)
    if not is_old.any():
        return overlay_steps(stored_steps, steps), steps, merged, changes

    coverage = merged.coverage if strategy == "append" else export.coverage
    old_steps = aggregate_rows(incoming[is_old], schema, coverage, loader.notices)
    stored_mask, export_mask, merged_mask = (
        match_intervals(old_steps.positions, get_covered_steps(source.coverage, schema.timeline))
        for source in (stored, export, merged)
    )
    # A step that was covered in part has no total, so its earlier rows are gone.
    is_lost = merged_mask & ~stored_mask & ~export_mask
    targets = schema.experiment.target
    is_added = strategy == "append" and schema.experiment.aggregate == "sum"
    if is_added:
        old_steps = _add_totals(stored_steps, old_steps, targets)
        is_lost |= ~old_steps.has_value(targets)
    elif not old_steps.has_value(targets).any():
        # An export that repeats the run's rows may start within an old step. Other rows there are late.
        repeated_count = np.count_nonzero(incoming.times[~is_old] <= stored.last_time)
        is_lost |= repeated_count <= MAJORITY * len(stored.parts[0])
    try:
        if (is_lost := is_lost & (old_steps.weights > 0)).any():
            raise OverlapError(old_steps[is_lost])
        if is_added:
            stored_steps = overlay_steps(stored_steps, old_steps)
            old_changes = replace(NO_CHANGES, added=incoming.positions[is_old])
        else:
            strategy = "replace_range" if strategy == "replace_range" else "lossless"
            ranges = np.minimum(get_covered_steps(export.coverage, schema.timeline), stored.compacted_until)
            independent_ids = [*independent_ids, *loader.schema.regular_ids]
            stored_steps, old_changes = merge_rows(stored_steps, old_steps, strategy, ranges, targets, independent_ids)
    except OverlapError as error:
        raise make_overlap_error(error.rows, "lossless", schema, name, is_old=True) from None
    return overlay_steps(stored_steps, steps), overlay_steps(old_steps, steps), merged, changes + old_changes


def _add_totals(stored_steps: Observations, steps: Observations, targets: list[str]) -> Observations:
    """Return `steps` with the values of `stored_steps` added to their `targets`."""
    indices = find_steps(stored_steps, steps)
    totals = {name: steps.columns[name] + np.append(stored_steps.columns[name], 0)[indices] for name in targets}
    return replace(steps, columns=totals)
