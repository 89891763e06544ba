import shutil
from pathlib import Path

import pandas as pd
import pytest

import forecaster
from tests.helpers import make_weekly_series


@pytest.mark.draws
def test_keyword_arguments_match_the_command_options():
    runs = forecaster.train({"target": "y", "model": "naive"}, make_weekly_series(), seeds=2, jobs=1)
    assert [run.experiment.seed for run in runs] == [42, 43]
    forecaster.predict(runs[0], out="next.csv", plot="next.png")
    forecaster.compare(runs, out="next.csv", force=True)
    assert Path("next.png").exists()
    assert len(pd.read_csv("next.csv")) == 2


@pytest.mark.usefixtures("without_report")
def test_every_function_returns_the_public_run_class():
    config = {"target": "y", "model": "ses", "tune": {"trials": 1}, "backtest": {"folds": 2}}
    run = forecaster.train(config, make_weekly_series(60)[:50])
    runs = [
        run,
        *forecaster.train_many([config], make_weekly_series(60)),
        forecaster.train_final(run),
        forecaster.resume(run),
        forecaster.backtest(config, make_weekly_series(60)),
        forecaster.tune(config, make_weekly_series(60)),
        *(forecaster.update(run, make_weekly_series(60)) for _ in range(2)),
        forecaster.load(run).run,
        forecaster.Run.open("latest"),
    ]
    assert {type(returned_run) for returned_run in runs} == {forecaster.Run}
    assert all(
        returned_run.path.name in returned_run._repr_html_() and "ses" in repr(returned_run) for returned_run in runs
    )
    with pytest.raises(forecaster.InputError, match="only a single network"):
        run.keras_model()
    shutil.rmtree(run.path)
    assert ("cannot be read" in repr(deleted_run := forecaster.Run(run.path)), deleted_run._repr_html_()) == (
        True,
        None,
    )
