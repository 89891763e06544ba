import pytest

from tests.helpers import make_job, make_weekly_series


@pytest.mark.parametrize(("horizon", "batch_size"), [(24, 64), (300, 32), (2000, 16)])
def test_batch_size_decreases_with_the_horizon(horizon, batch_size):
    job = make_job(make_weekly_series(10_000), model="mlp", horizon=horizon)
    assert job.experiment.training.batch_size == batch_size
