import pytest

import forecaster
from forecaster.cli.progress import TimeEstimate
from forecaster.jobs.progress import ProgressListener
from forecaster.jobs.work_tracking import WorkTracker
from forecaster.models.base import Hooks
from tests.helpers import make_job, make_weekly_series, write_config

ENSEMBLE = {"type": "ensemble", "members": ["naive", "seasonal_naive"]}


@pytest.mark.usefixtures("without_report")
def test_progress_of_a_backtest_rises_through_all_folds():
    fractions = []

    class Listener(ProgressListener):
        def on_progress(self, fraction, status):
            fractions.append(fraction)

    config = {"target": "y", "model": ENSEMBLE, "backtest": {"folds": 2}}
    forecaster.backtest(config, make_weekly_series(), listener=Listener())
    assert fractions == sorted(fractions)
    assert 0 < fractions[0] < 0.25
    assert 0.9 < fractions[-1] < 1


def test_epochs_advance_only_their_member_and_a_refit_completes_skipped_ones():
    experiment = make_job(make_weekly_series(), model={"type": "ensemble", "members": ["mlp", "mlp"]}).experiment
    fractions = []
    hooks = WorkTracker(experiment, Hooks(on_progress=lambda fraction, _: fractions.append(fraction)), False).hooks
    hooks.on_epoch("1-mlp", {"epoch": 5}, 10)
    hooks.on_fit_end("1-mlp")
    hooks.on_epoch("1-mlp", {"epoch": 1}, 10)
    hooks.on_epoch("refit 1-mlp", {"epoch": 1}, 10)
    assert [fraction / fractions[0] for fraction in fractions] == pytest.approx([1, 2, 2, 4])


def test_time_left_extrapolates_the_rate_since_the_first_report_and_counts_down():
    estimate = TimeEstimate()
    estimate.record_fraction(0.1, 1000)
    assert estimate.format_time_left(1000) == ""
    estimate.record_fraction(0.2, 1030)
    assert [estimate.format_time_left(now) for now in (1030, 1250, 1300)] == ["about 4 min left", "about 20 s left", ""]


@pytest.mark.usefixtures("without_report")
def test_log_reports_the_share_done_of_a_run_without_networks(monkeypatch, run_cli):
    monkeypatch.setattr("forecaster.cli.progress.LOG_INTERVAL_SECONDS", 0)
    result = run_cli("train", write_config(make_weekly_series(), model=ENSEMBLE))
    assert "forecasting, 87% done" in result.err
