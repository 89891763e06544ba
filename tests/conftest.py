import os
import tempfile
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from forecaster.cli import run_command

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

CACHE = tempfile.TemporaryDirectory(prefix="forecaster-tests-")
os.environ["FORECASTER_CACHE"] = CACHE.name
# Two test processes share the cores, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The hub's HTTP client overflows on a timeout of over 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs the CLI in this process and captures its exit code and output."""

    def call_command(*arguments):
        capsys.readouterr()
        code = run_command(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return call_command


@pytest.fixture(autouse=True)
def without_png_files(request, monkeypatch):
    """Skip PNG rendering, which takes 0.3 s per run, unless the test is marked `draws` or `external`."""
    if not any(map(request.node.get_closest_marker, ("draws", "external"))):
        monkeypatch.setattr("forecaster.reporting.charts.render_process._write_png_files", lambda _: None)


@pytest.fixture
def without_report(monkeypatch):
    """Skip charts and the report, which take most of the time of a small run."""
    monkeypatch.setattr("forecaster.reporting.html.run_report.build_run_charts", lambda *_: {})
    monkeypatch.setattr("forecaster.reporting.html.run_report.write_report", lambda *_: None)
