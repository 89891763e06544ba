import holidays
import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.features.calendar import compute_calendar_features
from forecaster.features.holidays import find_nearest_holidays, normalize_holiday_name
from forecaster.runs.migrations import migrate_artifact
from tests.helpers import make_job, make_weekly_series


@pytest.mark.parametrize(
    ("frequency", "label", "settings", "channel"),
    [
        ("MS", "left", {}, 0),
        ("ME", "right", {}, 0),
        ("QE", "right", {}, 0),
        ("W-MON", "left", {}, 0),
        ("W-SUN", "right", {}, 1),
        ("W-SUN", "right", {"step_label": "end"}, 0),
    ],
)
def test_holiday_counts_match_the_step_for_start_and_end_labels(frequency, label, settings, channel):
    days = pd.date_range("2015-01-01", "2020-12-31")
    is_holiday = pd.Series(
        days.isin(pd.to_datetime(list(holidays.country_holidays("DE", years=range(2015, 2021))))), days
    )
    counts = is_holiday.resample(frequency, label=label, closed=label).sum()[1:-1]
    job = make_job((counts + 1.5).rename("y"), model="naive", covariates={"holidays": "DE"} | settings)
    assert compute_calendar_features(job.panel, job.experiment.covariates)[:, channel].tolist() == counts.tolist()


@pytest.mark.parametrize(
    ("country", "year", "message"),
    [("DE", 1985, "known from 1991"), ("IN", 1998, "only in part"), ("GB", 2018, "GB-ENG")],
)
def test_incomplete_holiday_calendar_is_rejected(country, year, message):
    data = make_weekly_series().assign(date=pd.date_range(f"{year}-01-01", periods=200))
    with pytest.raises(forecaster.InputError, match=message):
        forecaster.check({"target": "y", "covariates": {"holidays": country}}, data)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Eid al-Fitr (estimated)", "Eid al-Fitr"),
        ("Eid al-Fitr (observed, estimated)", "Eid al-Fitr"),
        ("Chinese New Year (Spring Festival) (observed)", "Chinese New Year (Spring Festival)"),
        ("Day off (substituted from 01/28/2023)", "Day off"),
    ],
)
def test_normalized_holiday_name_has_no_suffix_that_varies_by_year(name, expected):
    assert normalize_holiday_name(name) == expected


@pytest.mark.parametrize(("normalizes", "code_count"), [(True, 1), (False, 2)])
def test_estimated_holiday_keeps_its_code_unless_the_model_is_from_an_earlier_format(normalizes, code_count):
    job = make_job(make_weekly_series(), model="regression", covariates={"holidays": "PK"})
    covariates = job.experiment.covariates.copy_with_changes(normalizes_holiday_names=normalizes)
    eid_dates = [holidays.PK(years=year, language="en_US").get_named("Eid al-Fitr")[0] for year in (2024, 2045)]
    positions = job.panel.timeline.floor_to_positions(np.array(eid_dates, "M8[us]").astype(int))
    assert len(set(find_nearest_holidays(job.panel.timeline, positions, covariates)[0])) == code_count


def test_migration_keeps_the_holiday_names_of_nested_members():
    member = {"settings": {"covariates": {"holidays": "PK"}}, "revision": 1, "state": {}}
    model = migrate_artifact(
        "model", 2, {"bounds": {}, "calibration": None, "model": member | {"state": {"inner": {"members": [member]}}}}
    )["model"]
    for node in (model, model["state"]["inner"]["members"][0]):
        assert node["settings"]["covariates"] == {"holidays": "PK", "normalizes_holiday_names": False}
