import numpy as np
import pandas as pd

from forecaster.features.rolling_means import PrefixSums


def test_rolling_means_match_pandas():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(60) < 0.3, np.nan, rng.normal(size=60) * np.repeat([1e20, 1, 1e-9], 20))
    series_starts = np.repeat([0, 20, 40], 20)
    expected = pd.Series(values).groupby(series_starts).rolling(4, min_periods=1).mean()
    np.testing.assert_allclose(
        PrefixSums.from_values(values, np.arange(0, 61, 20)).compute_mean(np.arange(60), 4, series_starts),
        expected,
        rtol=1e-5,
    )
