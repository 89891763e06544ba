import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.helpers import make_long_table

DATA = make_long_table(np.random.default_rng(0).normal(100, 3, (1, 61)))
SETTINGS = {"target": "y", "series": "id", "model": "naive"}
OVERRIDES = pd.DataFrame({"series": ["0"], "time": ["2021-03-05"], "forecast": [1000]})


def test_verdict_ignores_the_error_of_an_override(monkeypatch):
    monkeypatch.setattr("forecaster.reporting.html.run_report.build_run_charts", lambda *_: {})
    run = forecaster.update(forecaster.train(SETTINGS, DATA[:60]), overrides=OVERRIDES)
    run = forecaster.update(run, DATA[60:])
    assert run.metrics["test"]["mae"] == pytest.approx(1000 - DATA["y"][60])
    assert run.metrics["before_overrides"]["mae"] == pytest.approx(abs(DATA["y"][60] - DATA["y"][59]))
    page = run.report_path.read_text(encoding="utf-8")
    assert "the model before overrides is the same as naive" in page
    assert "No better than a naive forecast" in page


@pytest.mark.usefixtures("without_report")
def test_account_distinguishes_no_rows_from_rows_before_the_forecast():
    run = forecaster.update(forecaster.train(SETTINGS, DATA[:60]), overrides=OVERRIDES)
    assert run.record.account == ["No new rows were given, so the last forecast has no score yet."]
    run = forecaster.update(run, DATA[59:60].assign(y=101))
    assert run.record.account[0].startswith("The new rows cover no step")
