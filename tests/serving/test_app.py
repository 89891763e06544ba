import json
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

import forecaster
from forecaster.errors import InputError
from forecaster.runs.run import Run
from forecaster.serving.app import build_app
from forecaster.serving.model_reloader import ModelReloader
from forecaster.serving.request_parsing import MAX_BODY_BYTES
from tests.helpers import CLI_COMMAND, make_weekly_series

JSON_HEADERS = {"Content-Type": "application/json"}
DATA = make_weekly_series(122).assign(date=lambda frame: frame["date"].astype(str))
NEW_ROWS = DATA[-2:].to_dict("records")


@pytest.fixture(scope="module")
def trained_run_path(tmp_path_factory):
    config = {"target": "y", "model": "linear", "horizon": 3, "quantiles": [0.1, 0.9], "totals": [2]}
    return forecaster.train(config, DATA[:-2], runs_dir=tmp_path_factory.mktemp("runs")).path


@pytest.fixture
def add_run(trained_run_path):
    """Return a function that copies the trained run into `runs` as the latest run."""

    def add_copy(number, omitted_file=None):
        draft = Run(shutil.copytree(trained_run_path, Path("runs/.draft")))
        draft.update_record(created=draft.record.created.replace(year=2100 + number, day=1))
        if omitted_file:
            (draft.path / omitted_file).unlink()
        return draft.path.rename(f"runs/{number}-run")

    return add_copy


@pytest.fixture
def log_messages():
    return []


@pytest.fixture
def reloader(add_run, log_messages):
    add_run(1)
    return ModelReloader("latest", Path("runs"), log_messages.append)


def make_client(reloader, token=None):
    return TestClient(build_app(reloader, token), base_url="http://127.0.0.1:8000")


@pytest.fixture
def client(reloader):
    return make_client(reloader)


def test_response_matches_the_output_of_the_predict_command(client, run_cli):
    DATA[-2:].to_csv("new.csv", index=False)
    printed = json.loads(run_cli("predict", "--run", "latest", "--data", "new.csv", "--json").out)
    for rows in (
        NEW_ROWS,
        [row | {"y": str(row["y"])} for row in NEW_ROWS],
        [NEW_ROWS[0], NEW_ROWS[1] | {"y": str(NEW_ROWS[1]["y"])}],
    ):
        document = client.post("/predict", json={"data": rows}).json()
        assert (document["run"], document["forecast"], document["totals"]) == (
            "1-run",
            printed["forecast"],
            printed["totals"],
        )
    document = client.post("/predict", json={"origin": "2021-04-01", "horizon": 1, "data": None}).json()
    assert [row["time"] for row in document["forecast"]] == ["2021-04-02"]
    assert "MAE against the actual values" in document["notices"][0]


def test_future_covariates_are_required_and_used(log_messages):
    data = DATA.assign(price=np.random.default_rng(0).uniform(1, 2, len(DATA)).round(2))
    config = {"target": "y", "model": "linear", "horizon": 2, "covariates": {"future": ["price"]}}
    client = make_client(
        ModelReloader(str(forecaster.train(config, data[:-2]).path), Path("runs"), log_messages.append)
    )
    assert "Values of price are needed" in client.post("/predict", json={}).json()["error"]
    response = client.post("/predict", json={"future": data[-2:].drop(columns="y").to_dict("records")})
    assert [row["time"] for row in response.json()["forecast"]] == [row["date"] for row in NEW_ROWS]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"data": "new.csv"}, "data is text. Give a list of rows."),
        ({"future": "new.csv"}, "future is text"),
        ({"data": ["new.csv"]}, "data:1: the row is text"),
        ({"data": [NEW_ROWS[0], {"y": [1]}]}, "data:2: y is a list"),
        ({"data": []}, "no rows"),
        ({"data": [{}]}, "no rows"),
        ({"data": [{f"c{index}": 1} for index in range(2500)]}, "too large"),
        ({"data": [NEW_ROWS[0], NEW_ROWS[1] | {"y": "many"}]}, 'request:2: y is "many"'),
        ({"data": [{"date": "2021-05-01", "z": 1}]}, 'no column "y"'),
        ({"horizn": 1, "accept": 1}, 'Did you mean "horizon"?\naccept is a number'),
        ({"horizon": True}, "Give an integer"),
        ({"horizon": 0}, "--horizon is 0"),
        ({"origin": "1999-01-01"}, "--origin is"),
        ([], "The body is a list"),
        (b"", "JSON"),
        (b'{"origin": "\\ud800"}', "JSON"),
        (b"[" * 100_000, "JSON"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_invalid_request_gets_422_with_the_cause(client, body, message):
    DATA.to_csv("new.csv", index=False)
    response = client.post(
        "/predict", content=body if isinstance(body, bytes) else json.dumps(body), headers=JSON_HEADERS
    )
    assert response.status_code == 422
    assert message in response.json()["error"]


def test_oversized_body_gets_413_with_or_without_content_length(client):
    body = b" " * MAX_BODY_BYTES + b"{}"
    for content in (body, iter([body[:100], body[100:]])):
        assert client.post("/predict", content=content, headers=JSON_HEADERS).status_code == 413
    assert client.post("/predict", content=body[2:], headers=JSON_HEADERS).status_code == 200


def test_responses_contain_no_path_traceback_or_nan(reloader, client, log_messages, monkeypatch):
    valid_prediction, path = reloader.model.compute_prediction(None, None, None, None), reloader.model.run.path
    results = [
        replace(
            valid_prediction,
            table=valid_prediction.table.assign(forecast=[np.nan, np.inf, 1]),
            notices=[f"See {path}."],
        ),
        InputError(f"{path} keeps only recent rows."),
        KeyError(path),
    ]

    def compute_prediction(**arguments):
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    monkeypatch.setattr(reloader.model, "compute_prediction", compute_prediction)
    responses = [client.post("/predict", json={}) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 422, 500]
    assert [row["forecast"] for row in responses[0].json()["forecast"]] == [None, None, 1]
    assert not any(str(path.parent) in response.text for response in responses)
    assert "KeyError" in log_messages[0]


def test_report_is_sandboxed_and_not_served_through_a_symlink(reloader, client):
    response, path = client.get("/"), reloader.model.run.report_path
    assert response.content == path.read_bytes()
    assert response.headers["content-security-policy"].startswith("sandbox allow-scripts allow-downloads; default-src")
    path.write_bytes(response.content + b"<Meta>")
    assert client.get("/").headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    path.symlink_to(path.rename(Path("elsewhere.html").absolute()))
    assert client.get("/").status_code == 404


def test_routes_are_documented(client):
    assert client.get("/docs").status_code == 200
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/", "/health", "/predict"}
    assert "horizon" in paths["/predict"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert "POST /predict" in client.get("/predict").json()["error"]


def test_token_is_required_for_all_routes_except_health(reloader):
    client = make_client(reloader, "secret")
    assert client.get("/health").json() == {"status": "ok"}
    for method, path in [("POST", "/predict"), ("GET", "/"), ("GET", "/docs"), ("GET", "/openapi.json")]:
        for authorization in (b"", b"Bearer", b"Bearer secre", b"Basic secret", "Bearer é".encode()):
            assert client.request(method, path, json={}, headers={"Authorization": authorization}).status_code == 401
        headers = {"Authorization": "Bearer secret", "Host": "forecasts.invalid"}
        assert client.request(method, path, json={}, headers=headers).status_code == 200


def test_foreign_hosts_and_non_json_bodies_are_rejected_without_a_token(client):
    for host in ("localhost", "LOCALHOST:80", "[::1]:8000"):
        assert client.get("/health", headers={"Host": host}).json() == {"status": "ok", "run": "1-run"}
    for host in ("site.invalid", "127.0.0.1.invalid:8000", "localhost:80@site.invalid"):
        assert client.get("/", headers={"Host": host}).status_code == 403
    for content_type, status in [("text/plain", 415), ("", 415), ("application/json; charset=utf-8", 200)]:
        assert client.post("/predict", content="{}", headers={"Content-Type": content_type}).status_code == status


def test_corrupt_newer_run_is_logged_once_and_loaded_when_complete(reloader, add_run, trained_run_path, log_messages):
    newer = add_run(2, omitted_file="model.npz")
    reloader.reload_if_changed()
    reloader.reload_if_changed()
    assert reloader.model.run.path.name == "1-run"
    assert len(log_messages) == 1
    assert "model.npz is missing" in log_messages[0]
    shutil.copy(trained_run_path / "model.npz", newer)
    reloader.reload_if_changed()
    assert reloader.model.run.path.name == "2-run"


def test_port_in_use_exits_with_a_message(run_cli, trained_run_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        result = run_cli("serve", "--run", trained_run_path, "--port", occupied_socket.getsockname()[1])
    assert result.code == 2
    assert "is in use" in result.err


@pytest.mark.slow
def test_server_reloads_under_load_and_exits_on_sigint(add_run, monkeypatch):
    monkeypatch.delenv("FORECASTER_TOKEN", raising=False)
    add_run(1)
    start_barrier, deadline = threading.Barrier(5, timeout=30), time.monotonic() + 60

    def send_requests(port):
        connection, runs = HTTPConnection("127.0.0.1", port, timeout=30), []
        while runs[-2:] != ["2-run"] * 2 and time.monotonic() < deadline:
            connection.request("POST", "/predict", json.dumps({"data": NEW_ROWS}), JSON_HEADERS)
            runs.append(json.load(connection.getresponse())["run"])
            if len(runs) == 1:
                start_barrier.wait()
        connection.close()
        return runs

    server = subprocess.Popen(
        [*CLI_COMMAND, "serve", "--run", "latest", "--port", "0"],
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        port = int(re.search(r"http://127.0.0.1:(\d+)", server.stderr.readline())[1])
        with ThreadPoolExecutor(4) as clients:
            run_names_by_client = clients.map(send_requests, [port] * 4)
            start_barrier.wait()
            add_run(2)
            for runs in run_names_by_client:
                assert (runs[0], runs[-1], sorted(runs)) == ("1-run", "2-run", runs)
        server.send_signal(signal.SIGINT)
        assert (server.communicate(timeout=30)[1], server.returncode) == ("Now serving 2-run.\n", 130)
    finally:
        server.kill()
