import numpy as np
import pandas as pd
import pytest

from forecaster.core.scaling import fit_scaler
from tests.helpers import make_job, make_weekly_series

TWO_SERIES = pd.concat([make_weekly_series(100).assign(id="a"), make_weekly_series(90)[20:].assign(id="b")])


@pytest.mark.parametrize("method", ["standard", "minmax", "robust"])
def test_scalers_match_pandas(method):
    panel, groups = make_job(TWO_SERIES, series="id").panel, TWO_SERIES.groupby("id")["y"]
    expected = {
        "standard": (groups.mean(), groups.std(ddof=0)),
        "minmax": (groups.min(), groups.max() - groups.min()),
        "robust": (groups.median(), groups.quantile(0.75) - groups.quantile(0.25)),
    }
    np.testing.assert_allclose(fit_scaler(panel, panel.targets, method)[:2, :, 0], expected[method])
