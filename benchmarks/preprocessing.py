"""Measures the CPU time of the preprocessors and the bounds: python -m benchmarks.preprocessing [--series N]"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.running import print_header, print_row
from forecaster.config.load import validate_settings
from forecaster.ingestion.dataset import load_dataset
from forecaster.models.config_resolution import resolve_experiment
from forecaster.pipeline.bounds import Bounds
from forecaster.pipeline.preprocessing.chain import PreprocessorChain
from forecaster.splitting.split import make_fold

DAY_COUNT = 1000
EVENT_COUNT = 20


def make_heavy_tailed_counts(rng, shape):
    return {"y": rng.poisson(rng.lognormal(1.5, 1, (shape[0], 1)) * rng.lognormal(0, 1, shape))}


def make_sales_with_events(rng, shape):
    events = {f"event{index}": np.tile(rng.random(shape[1]) < 0.015, (shape[0], 1)) for index in range(EVENT_COUNT)}
    return {"y": 100 * rng.lognormal(0, 0.1, shape) * 2.0 ** sum(events.values())} | events


def measure_stages(experiment, panel):
    """Return the CPU seconds to fit the chain, to apply it to another panel, and to compute the limits."""
    times = [time.process_time()]
    chain, _ = PreprocessorChain.fit(experiment, panel, panel.observed_lengths)
    times.append(time.process_time())
    chain.apply(replace(panel, targets=panel.targets.copy()))
    times.append(time.process_time())
    Bounds.fit(experiment, panel).compute_limits(panel, panel.last_observed_origins, experiment.horizon)
    return np.diff([*times, time.process_time()])


def build_inputs(make_columns, series_count):
    columns = make_columns(np.random.default_rng(0), (series_count, DAY_COUNT))
    index = pd.MultiIndex.from_product([range(series_count), pd.date_range("2022-01-03", periods=DAY_COUNT)])
    table = pd.DataFrame({name: values.ravel() * 1.0 for name, values in columns.items()}, index)
    settings = {"target": "y", "series": "id", "horizon": 14, "covariates": {"future": [*columns][1:]}}
    dataset = load_dataset(validate_settings(settings), table.reset_index(names=["id", "date"]))
    fold, experiment = make_fold(dataset.panel, dataset.experiment)
    return resolve_experiment(experiment, dataset.panel, fold), dataset.panel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=3000)
    series_count = parser.parse_args().series
    print_header(f"{series_count:,} series of {DAY_COUNT:,} days", "Fit and apply", "Apply", "Bounds")
    for name, make_columns in (
        ("Heavy-tailed counts", make_heavy_tailed_counts),
        (f"{EVENT_COUNT} event names", make_sales_with_events),
    ):
        print_row(name, *(f"{seconds:.2f} s" for seconds in measure_stages(*build_inputs(make_columns, series_count))))


if __name__ == "__main__":
    main()
