"""Plans a run for each config, grid combination and seed, and reports all of their errors before training starts."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from forecaster.config.grid import GridAxes, GridCombination, expand_grid
from forecaster.config.load import ConfigLike, Overrides
from forecaster.errors import InputError
from forecaster.ingestion.dataset_cache import DatasetCache
from forecaster.ingestion.sources.files import DataLike
from forecaster.jobs.planning import Plan, load_requested_config, make_plan
from forecaster.pipeline.predictor import preload_model_libraries

LARGE_FILE_BYTES = 20 << 20


def make_grid_plans(
    configs: Sequence[ConfigLike],
    data: DataLike | None,
    overrides: Overrides,
    axes: GridAxes,
    seed_count: int,
    is_local: bool,
) -> list[Plan]:
    """Plan one run per config, grid combination and seed.

    Args:
        configs: The config sources.
        data: Data that replaces the dataset of every config, or None.
        overrides: Settings applied to every config.
        axes: The values of each `--grid` setting.
        seed_count: The number of consecutive seeds per combination.
        is_local: Whether this process will train the plans, so that preloading the model's libraries is useful.
    Returns:
        The plans, ordered by config, combination and seed.
    Raises:
        InputError: With the distinct problems of all configs and combinations.
    """
    if "dataset" in axes and data is not None:
        raise InputError("--data replaces every file in --grid dataset. Keep one.")
    dataset_cache = DatasetCache()
    plans = list[Plan]()
    errors = list[InputError]()
    for source in configs:
        try:
            combination_plans = _plan_combinations(
                source, expand_grid(source, axes, overrides), data, dataset_cache, is_local
            )
        except InputError as error:
            errors.append(error)
            continue
        for plan, combination in combination_plans:
            for seeded_plan in map(plan.with_seed_offset, range(seed_count)):
                name_parts = combination.name_parts + [f"seed={seeded_plan.experiment.seed}"] * (
                    bool(axes) and seed_count > 1
                )
                plans.append(_append_to_run_name(seeded_plan, name_parts) if name_parts else seeded_plan)
    if errors:
        raise errors[0].with_problems(*dict.fromkeys(str(problem) for error in errors for problem in error.args))
    return plans


def _plan_combinations(
    source: ConfigLike, grid: list[GridCombination], data: DataLike | None, dataset_cache: DatasetCache, is_local: bool
) -> list[tuple[Plan, GridCombination]]:
    combination_plans = []
    first_error = None
    combinations_by_problem: dict[str, list[GridCombination]] = defaultdict(list)
    for combination in grid:
        try:
            config = load_requested_config(source, combination.overrides, combination.grid_values)
            with ThreadPoolExecutor(1) as preload_pool:
                if is_local and _is_large_file(config.experiment.dataset if data is None else data):
                    preload_pool.submit(preload_model_libraries, config.experiment.model)
                combination_plans.append((make_plan(config, data, dataset_loader=dataset_cache.load), combination))
        except InputError as error:
            first_error = first_error or error
            for problem in error.args:
                combinations_by_problem[str(problem)].append(combination)
    if first_error:
        raise first_error.with_problems(
            *(
                problem + _describe_failing_values(failed_combinations, grid)
                for problem, failed_combinations in combinations_by_problem.items()
            )
        )
    return combination_plans


def _is_large_file(data: DataLike | None) -> bool:
    """Only a large file is worth overlapping with imports. Errors in a small one should not wait for TensorFlow."""
    return isinstance(data, str | os.PathLike) and os.path.isfile(data) and os.path.getsize(data) > LARGE_FILE_BYTES


def _describe_failing_values(failed_combinations: list[GridCombination], grid: list[GridCombination]) -> str:
    """Format the grid values that all `failed_combinations` share, except those common to the whole `grid`."""
    shared_parts = [
        name_part
        for name_part in failed_combinations[0].name_parts
        if all(name_part in combination.name_parts for combination in failed_combinations)
        and not all(name_part in combination.name_parts for combination in grid)
    ]
    return f" (With {', '.join(shared_parts)}.)" if shared_parts else ""


def _append_to_run_name(plan: Plan, name_parts: list[str]) -> Plan:
    name = "-".join([plan.experiment.name or "run", *name_parts])
    config = replace(plan.config, experiment=plan.config.experiment.copy_with_changes(name=name))
    return replace(plan, config=config, experiment=plan.experiment.copy_with_changes(name=name))
