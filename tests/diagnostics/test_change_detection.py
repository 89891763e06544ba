import numpy as np
import pytest

from forecaster.diagnostics.change_detection import count_history_steps, screen_changes

SEASON = 7
HISTORY_LENGTH = count_history_steps(SEASON)
SHAPE = (200, HISTORY_LENGTH + 6)
WEEKLY_PATTERN = np.resize([1, 1, 1, 1.2, 1.5, 3, 0.3], SHAPE[1])
STEADY_GENERATORS = {
    "normal": lambda rng: rng.normal(100, 10, SHAPE),
    "small_units": lambda rng: rng.normal(1e-4, 1e-5, SHAPE),
    "counts": lambda rng: rng.poisson(20, SHAPE),
    "weekly": lambda rng: WEEKLY_PATTERN * rng.normal(100, 5, SHAPE),
    "random_walk": lambda rng: 500 + rng.normal(0, 3, SHAPE).cumsum(axis=1),
    "growth": lambda rng: np.exp(0.01 * np.arange(SHAPE[1]) + rng.normal(0, 0.05, SHAPE)),
}
OTHER_GENERATORS = {
    "intermittent": lambda rng: rng.poisson(0.1, SHAPE),
    "lumpy": lambda rng: rng.binomial(1, 0.2, SHAPE) * rng.geometric(0.1, SHAPE),
    "heavy_tails": lambda rng: 100 + rng.standard_t(4, SHAPE),
    "signed": lambda rng: rng.normal(0, 1, SHAPE),
    "constant": lambda rng: np.full(SHAPE, 0.1),
    "gaps": lambda rng: np.where(rng.random(SHAPE) < 0.3, np.nan, rng.normal(100, 10, SHAPE)),
}


def screen_updates(values):
    """Return the changes of six updates of one step each."""
    values = values.astype(float)
    return [
        screen_changes(values[:, step : HISTORY_LENGTH + step], values[:, [HISTORY_LENGTH + step]], SEASON)
        for step in range(6)
    ]


@pytest.mark.parametrize("name", [*STEADY_GENERATORS, *OTHER_GENERATORS])
def test_unchanged_series_have_under_one_change_in_100_updates(name):
    values = (STEADY_GENERATORS | OTHER_GENERATORS)[name](np.random.default_rng(0))
    assert np.mean([len(changes.series) for changes in screen_updates(values)]) < 0.01 * SHAPE[0]


@pytest.mark.parametrize("factor", [5, 0])
@pytest.mark.parametrize("name", STEADY_GENERATORS)
def test_level_shift_is_found_at_its_second_step_and_not_repeated(name, factor):
    values = STEADY_GENERATORS[name](np.random.default_rng(1))
    values[:, HISTORY_LENGTH:] *= factor
    _, second, *later = screen_updates(values)
    assert np.sum((second.starts == -1) & (second.lengths == 2)) >= 0.98 * SHAPE[0]
    assert sum(np.sum(changes.lengths > 1) for changes in later) <= 0.03 * SHAPE[0]


def test_two_zeros_are_found_in_a_noisy_series_that_never_had_one():
    values = np.random.default_rng(3).lognormal(3, 1, SHAPE)
    values[:, HISTORY_LENGTH:] = 0
    first, second, *_ = screen_updates(values)
    assert len({*first.series, *second.series}) >= 0.99 * SHAPE[0]


def test_one_batch_tells_an_outlier_from_a_level_shift():
    values = np.random.default_rng(2).normal(100, 5, (3, SHAPE[1]))
    values[0, -5] = 500
    values[2, -3:] = 0
    changes = screen_changes(values[:, :HISTORY_LENGTH], values[:, HISTORY_LENGTH:], SEASON)
    assert np.column_stack([changes.series, changes.starts, changes.lengths]).tolist() == [[0, 1, 1], [2, 3, 2]]
