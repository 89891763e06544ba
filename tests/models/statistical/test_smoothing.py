import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import make_long_table, train_job

NO_SPLIT = {"val": 0, "test": 0}


def compute_reference_smoothing(values, method, alpha):
    def compute_weighted_mean(items):
        return np.average(items, weights=(1 - alpha) ** np.arange(len(items))[::-1]) if len(items) else 0

    values = values[~np.isnan(values)]
    nonzero_indices = np.flatnonzero(values)
    if method == "ses" or not len(nonzero_indices):
        return compute_weighted_mean(values)
    if method == "tsb":
        return compute_weighted_mean(values[nonzero_indices]) * compute_weighted_mean(values != 0)
    return (
        (1 - alpha / 2)
        * compute_weighted_mean(values[nonzero_indices])
        / compute_weighted_mean(np.diff(nonzero_indices, prepend=-1))
    )


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(["ses", "sba", "tsb"]))
def test_smoothing_matches_a_per_series_reference(seed, method):
    rng = np.random.default_rng(seed)
    values = rng.poisson([[0.05], [0.5], [1e6], [3]], (4, 30)).astype(float)
    values[:, 1:-1][rng.random((4, 28)) < 0.1] = np.nan
    model = {"type": "ses"} if method == "ses" else {"type": "croston", "method": method}
    future_split = train_job(
        make_long_table(values), model=model | {"alpha": 0.2}, series="id", split=NO_SPLIT
    ).split_forecasts["future"]
    np.testing.assert_allclose(
        future_split.forecast.points.ravel(),
        [compute_reference_smoothing(series_values, method, 0.2) for series_values in values],
    )


def test_ses_estimates_alpha_per_series():
    noise = np.random.default_rng(0).normal(size=(2, 500))
    job_result = train_job(make_long_table(np.array([50 + noise[0], 90 + noise[1].cumsum()])), model="ses", series="id")
    stationary_alpha, random_walk_alpha = job_result.state["model"]["state"]["alphas"]
    assert stationary_alpha <= 0.2 < 0.7 <= random_walk_alpha
