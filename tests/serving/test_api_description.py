import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from fastapi.testclient import TestClient

import forecaster
from forecaster.serving.app import build_app
from forecaster.serving.model_reloader import ModelReloader
from tests.helpers import SHOP_SETTINGS, make_long_table, make_shop_data, make_weekly_series

pytestmark = pytest.mark.usefixtures("without_report")
PANEL = make_long_table(np.random.default_rng(0).poisson(20, (4, 60)))
PANEL_SETTINGS = {"target": "y", "series": "id"}
EXAMPLE_CASES = {
    "one series": ({"target": "y"}, make_weekly_series(), {"date", "y"}),
    "no times": ({"target": "y"}, make_weekly_series()[["y"]], set()),
    "covariates": (SHOP_SETTINGS, make_shop_data(future_row_count=0), set(make_shop_data().columns)),
    "hierarchy": (
        PANEL_SETTINGS | {"hierarchy": ["group"]},
        PANEL.assign(group=PANEL["id"] % 2),
        {"date", "id", "group", "y"},
    ),
    "transactions": (PANEL_SETTINGS | {"aggregate": "sum", "frequency": "D"}, PANEL, {"date", "id", "y"}),
    "time in parts": (
        {"target": "y", "time": ["year", "month"]},
        make_weekly_series(60)[["y"]].assign(year=2000 + np.arange(60) // 12, month=1 + np.arange(60) % 12),
        set(),
    ),
}


def make_client(config, data, token=None):
    run = forecaster.train(config | {"model": "naive"}, data)
    reloader = ModelReloader("latest", Path("runs"), print)
    return TestClient(build_app(reloader, token), base_url="http://127.0.0.1:8000"), run, reloader


@pytest.mark.parametrize("case", EXAMPLE_CASES)
def test_example_request_has_the_columns_of_the_run_and_succeeds(case):
    config, data, expected_columns = EXAMPLE_CASES[case]
    client, run, _ = make_client(config, data)
    description = client.get("/openapi.json").json()
    body = description["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    jsonschema.validate(body["example"], body["schema"])
    assert {name for row in body["example"].get("data", []) for name in row} == expected_columns
    response = client.post("/predict", json=body["example"]).json()
    assert (response["run"], len(response["forecast"]) > 0) == (run.path.name, True)


def test_description_follows_a_reload_and_only_a_client_with_the_token_sees_the_run():
    client, run, reloader = make_client({"target": "y"}, make_weekly_series(), "secret")
    headers = {"Authorization": "Bearer secret"}
    description = client.get("/openapi.json", headers=headers).json()
    assert (description["security"], description["info"]["x-run"]) == ([{"bearerAuth": []}], run.path.name)
    assert description["components"]["securitySchemes"]["bearerAuth"] == {"type": "http", "scheme": "bearer"}
    assert client.get("/health", headers=headers).json()["run"] == run.path.name
    page = client.get("/docs")
    assert (page.status_code, run.path.name in page.text, re.findall(r"https?://", page.text)) == (401, False, [])
    newer_run = forecaster.train({"target": "y", "model": "mean", "name": "newer"}, make_weekly_series())
    reloader.reload_if_changed()
    assert newer_run.path.name in client.get("/openapi.json", headers=headers).json()["info"]["description"]
