import numpy as np
import pandas as pd

from forecaster.comparison.grouped_metrics import compute_grouped_metrics
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import compute_scores
from tests.comparison.helpers import assert_scores_match


def test_grouped_metrics_equal_the_per_group_scores():
    rng = np.random.default_rng(0)
    series, target, step, group = rng.integers(0, [[5], [2], [3], [4]], (4, 400))
    actual, scale = rng.poisson(2, 400).astype(float), rng.uniform(1, 2, (2, 5, 2))
    scale[:, 0, 1] = np.nan
    points = actual + rng.normal(size=400)
    rows = ScoredRows(
        series, target, step + 1, actual, points, scale, ["a", "b"], (0.1, 0.9), points[:, None] + [-1, 1]
    )
    grouped_scores = compute_grouped_metrics(rows, pd.Categorical(group, range(5)))
    assert list(grouped_scores) == ["0", "1", "2", "3"]
    for name, scores in grouped_scores.items():
        assert_scores_match(compute_scores(rows[group == int(name)], details=False), scores)
