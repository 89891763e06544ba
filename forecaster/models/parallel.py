"""Distributes a model's work over threads, or over the processes of `--jobs` and `--cluster`."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel

PredictFunction = Callable[[Panel, Origins, int], Forecast]
ParallelMap = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterable[Any]]
"""Like `starmap`, but the calls may run in other processes, so arguments and results must be picklable."""
BLOCK_ROWS = 1_000_000
MAX_THREADS = 4


def map_in_threads[Result](
    function: Callable[..., Result], arguments: Sequence[tuple[Any, ...]], needs_main_thread: Sequence[bool]
) -> list[Result]:
    """Call `function` on each tuple of `arguments` in a thread pool, and return the results in order.

    The calling thread, which receives Ctrl-C, runs the calls marked in `needs_main_thread`, and then any call that
    the pool has not started.
    """
    cpu_count = os.process_cpu_count() or 1
    if cpu_count == 1 or all(needs_main_thread):
        return list(starmap(function, arguments))
    pool = ThreadPoolExecutor(min(cpu_count, MAX_THREADS) - 1)
    try:
        with threadpool_limits(1, "blas"):
            futures = {
                index: pool.submit(function, *arguments[index])
                for index in reversed(range(len(arguments)))
                if not needs_main_thread[index]
            }
            results = {
                index: function(*arguments[index]) for index in range(len(arguments)) if needs_main_thread[index]
            }
            results |= {index: function(*arguments[index]) for index, future in futures.items() if future.cancel()}
            return [results[index] if index in results else futures[index].result() for index in range(len(arguments))]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def assign_series_blocks(panel: Panel) -> np.ndarray:
    """Return a block index for each series, shape [series]. A block is about `BLOCK_ROWS` rows of adjacent series."""
    return np.asarray(panel.offsets[:-1] // BLOCK_ROWS)


def list_series_blocks(offsets: np.ndarray, row_count: int | None = None) -> list[slice]:
    """Return ranges of adjacent series with about `row_count` rows, by default `BLOCK_ROWS`, given `Panel.offsets`."""
    first_series = np.unique(offsets[:-1] // (row_count or BLOCK_ROWS), return_index=True)[1]
    return list(starmap(slice, pairwise([*first_series.tolist(), len(offsets) - 1])))


def predict_in_blocks(
    predict: PredictFunction, panel: Panel, origins: Origins, steps: int, parallel_map: ParallelMap = starmap
) -> Forecast:
    """Forecast a large panel one block of series at a time, which bounds memory use.

    Args:
        predict: The function to call for each block.
        panel: The data. The blocks depend on nothing else.
        origins: The origins to forecast from.
        steps: The number of steps to forecast.
        parallel_map: Runs the calls, possibly in other processes.
    Returns:
        The forecasts in the order of `origins`.
    """
    if len(panel.targets) <= BLOCK_ROWS or len(panel.ids) == 1:
        return predict(panel, origins, steps)
    blocks = assign_series_blocks(panel)
    origin_blocks = blocks[origins.series]

    def build_block_arguments(block: int) -> tuple[Panel, Origins, int]:
        block_origins = origins[origin_blocks == block]
        return (
            panel.select_series(blocks == block),
            Origins(block_origins.series - np.searchsorted(blocks, block), block_origins.rows),
            steps,
        )

    return Forecast.from_groups(
        list(parallel_map(predict, map(build_block_arguments, np.unique(origin_blocks)))), origin_blocks
    )
