from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import forecaster
from forecaster import InputError
from forecaster.ingestion.annotations.events import MAX_EVENT_NAMES
from tests.helpers import make_long_table
from tests.ingestion.annotations.helpers import DATES, SETTINGS, get_forecast, load_rows, make_sales, write_table

pytestmark = pytest.mark.usefixtures("without_report")


@pytest.mark.parametrize(("seed", "file_name"), [(0, "events.csv"), (1, "events.parquet"), (2, "events.csv")])
def test_covariate_is_1_in_the_ranges_of_its_series(seed, file_name):
    rng = np.random.default_rng(seed)
    rows = make_long_table(rng.normal(50, 3, (4, 300)), "h")
    rows = rows.assign(store=np.array(["n", "s"])[rows.id // 2], id=np.array(["x", "y"])[rows.id % 2])
    starts = DATES[rng.integers(0, 14, 12)]
    events = pd.DataFrame({"name": rng.choice(["Fair", "fair", "strike"], 12), "start": starts})
    events["end"] = (starts + pd.to_timedelta(rng.integers(0, 3, 12), "D")).where(rng.random(12) < 0.7)
    events["store"], events["id"] = rng.choice(["n", "s", ""], 12), rng.choice(["x", "y", ""], 12)
    panel = load_rows(rows, series=["store", "id"], covariates={"events": write_table(events, file_name)}).model_panel
    days = pd.date_range(DATES[0], periods=panel.lengths[0], freq="h").normalize()
    expected = {name: np.zeros((4, len(days))) for name in ("fair", "strike")}
    for event in events.fillna({"end": events.start}).itertuples():
        for index, (store, item) in enumerate(name.split("/") for name in panel.ids):
            if event.store in ("", store) and event.id in ("", item):
                expected[event.name.lower()][index, (days >= event.start) & (days <= event.end)] = 1
    np.testing.assert_equal(panel.covariates, {name: values.ravel() for name, values in expected.items()})


def test_run_keeps_its_events_and_update_reads_them_again():
    event_days = [*range(3, 100, 9), 107, 125]
    rows = make_sales(noise_scale=0.01)
    rows["y"] += 50 * rows.date.isin(DATES[event_days])
    Path("project").mkdir()
    path = Path(write_table({"name": "fair", "start": DATES[event_days]}, "project/events.csv"))
    settings = SETTINGS | {"model": "linear", "covariates": {"events": "events.csv"}}
    Path("project/config.yaml").write_text(yaml.safe_dump(settings))
    run = forecaster.train("project/config.yaml", rows)
    path.unlink()
    forecast = get_forecast(forecaster.predict(run, horizon=28), "c")
    assert np.flatnonzero(forecast > 45).tolist() == [2, 20]
    assert forecaster.update(run, rows).path == run.path
    write_table({"name": ["fair"] * 12 + ["strike"], "start": DATES[[*event_days[:11], 109, 110]]}, str(path))
    updated_run = forecaster.update(run, rows)
    assert np.flatnonzero(get_forecast(updated_run.forecast, "c") > 45).tolist() == [4]
    assert any("strike" in notice for notice in updated_run.record.notices)


@pytest.mark.parametrize(
    ("events", "code", "location"),
    [
        ({"name": ["a", "b"], "start": ["2021-02-01", "soon"]}, "invalid_time", "table.csv:3"),
        ({"name": ["a"], "start": ["2021-02-02"], "end": ["2021-02-01"]}, "reversed_range", "table.csv:2"),
        ({"name": ["a", ""], "start": ["2021-02-01"] * 2}, "empty_event_name", "table.csv:3"),
        ({"name": ["Y"], "start": ["2021-02-01"]}, "duplicate_column", "table.csv:2"),
        ({"name": ["a"], "day": ["2021-02-01"]}, "missing_column", None),
        ({"name": range(MAX_EVENT_NAMES + 1), "start": "2021-02-01"}, "too_many_events", None),
        ({"name": ["a"], "start": ["2021-02-01"]}, "invalid_setting", None),
    ],
)
def test_invalid_events_and_a_model_without_covariates_are_refused(events, code, location):
    with pytest.raises(InputError) as error:
        forecaster.check(SETTINGS | {"covariates": {"events": write_table(events)}}, make_sales())
    assert (error.value.code, error.value.location) == (code, location)
