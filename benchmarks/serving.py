"""Times `forecast serve` and `load`. Usage: python -m benchmarks.serving [REQUESTS]

REQUESTS is 10,000 by default. Needs the extra `serve`, and Linux for the server's memory.
"""

import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.running import FORECAST_EXECUTABLE, PROJECT_ROOT, print_header, print_row, run_training
from benchmarks.scale import generate_dataset, measure_min_seconds, time_call

CLIENT_COUNT = 8
N_STEPS = 28
HORIZON = 7
UNITS = 64
MAX_REFERENCE_REQUESTS = 200
MODELS = {
    "lstm": {"model": {"type": "lstm", "units": [UNITS]}, "n_steps": N_STEPS, "training": {"epochs": 1}},
    "linear": {"model": "linear"},
    "auto": {},
}


def build_reference_app():
    """Build a minimal FastAPI app around a built-in LSTM, with no date parsing, validation or scaling."""
    import keras
    from fastapi import FastAPI

    model = keras.Sequential([keras.Input((N_STEPS, 1)), keras.layers.LSTM(UNITS), keras.layers.Dense(HORIZON)])
    model.predict(np.zeros((1, N_STEPS, 1), np.float32), verbose=0)
    app = FastAPI()

    @app.post("/predict")
    def predict(body: dict):
        window = np.array([record["y"] for record in body["data"]], np.float32).reshape(1, N_STEPS, 1)
        return {"forecast": model.predict(window, verbose=0)[0].tolist()}

    return app


@contextmanager
def start_server(*command):
    """Start a server, and yield its process and port once it is listening."""
    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        port = port_probe.getsockname()[1]
    environment = os.environ | {"FORECASTER_TOKEN": ""}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*map(str, command), "--port", str(port)], stdout=log, stderr=log, env=environment, cwd=PROJECT_ROOT
        )
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
                time.sleep(0.1)
            yield process, port
        finally:
            process.terminate()
            process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def count_request_errors(port, body, request_count):
    """Count failed requests. Each client keeps one connection, and sends a request after each response."""

    def run_client(index):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        error_count = 0
        for _ in range(index, request_count, CLIENT_COUNT):
            try:
                connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                content = response.read()
                error_count += response.status != 200 or len(json.loads(content)["forecast"]) != HORIZON
            except OSError, http.client.HTTPException:
                error_count += 1
                connection.close()
        connection.close()
        return error_count

    with ThreadPoolExecutor(CLIENT_COUNT) as clients:
        return sum(clients.map(run_client, range(CLIENT_COUNT)))


def get_memory_megabytes(process):
    return round(int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6)


def measure_throughput(name, command, body, request_count):
    error_count = 0
    seconds = 0
    memory = []
    with start_server(*command) as (process, port):
        for batch_size in (request_count // 10, request_count - request_count // 10):
            batch_errors, batch_seconds = time_call(count_request_errors, port, body, batch_size)
            error_count = error_count + batch_errors
            seconds = seconds + batch_seconds
            memory = [*memory, get_memory_megabytes(process)]
    print_row(name, f"{request_count:,}", request_count / seconds, error_count, *memory)
    return request_count / seconds


def benchmark_http(run, rows, request_count):
    body = json.dumps({"data": rows.to_dict("records")}).encode()
    reference_command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--no-access-log",
        "--factory",
        "benchmarks.serving:build_reference_app",
    ]
    print_header("Server", "Requests", "Per second", "Errors", "MB after a tenth", "MB after all")
    ours = measure_throughput("forecast serve", [FORECAST_EXECUTABLE, "serve", "--run", run], body, request_count)
    reference = measure_throughput(
        "FastAPI round model.predict", reference_command, body, min(request_count, MAX_REFERENCE_REQUESTS)
    )
    print(f"\nRatio of requests per second: {ours / reference:.3g}")


def benchmark_python_api(temp_directory, runs, rows, request_count):
    import forecaster

    rows.to_csv(path := Path(temp_directory) / "new.csv", index=False)
    print_header("Model", "load(run).predict, s", "predict command, s", "Ratio")
    for name, run in runs.items():
        command_seconds = measure_min_seconds(
            3 if request_count >= 1000 else 1, FORECAST_EXECUTABLE, "predict", "--run", run, "--data", path
        )
        model = forecaster.load(run)
        call_seconds = statistics.median(time_call(model.predict, data=rows)[1] for _ in range(min(request_count, 100)))
        print_row(name, call_seconds, command_seconds, call_seconds / command_seconds)


def main(temp_directory, request_count):
    config = generate_dataset(temp_directory, 1, 1000) | {"horizon": HORIZON}
    # A request holds one window, whose last row is new to the run.
    data = pd.read_csv(config["dataset"])
    data[:-1].to_csv(config["dataset"], index=False)
    rows = data[-N_STEPS:].reset_index(drop=True)
    runs = {name: run_training(temp_directory, config | settings)[1] for name, settings in MODELS.items()}
    benchmark_http(runs["lstm"], rows, request_count)
    benchmark_python_api(temp_directory, runs, rows, request_count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory, int(sys.argv[1]) if sys.argv[1:] else 10_000)
