"""Installs the last commit from a wheel or a git URL into a fresh environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from tests.helpers import REPOSITORY_ROOT, make_weekly_series

pytestmark = pytest.mark.external


def run_process(*command):
    # PYTHONPATH could include the checkout.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    arguments = list(map(str, command))
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


def clone_repository(directory):
    run_process("git", "clone", "--quiet", REPOSITORY_ROOT, directory)
    return Path(directory).absolute()


def build_wheel(source):
    run_process(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", source)
    return next(Path("dist").glob("*.whl"))


def make_git_url(source):
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    """The bin directory of a new virtual environment. INSTALL_PYTHON overrides its interpreter."""
    directory = tmp_path_factory.mktemp("venv")
    run_process(os.environ.get("INSTALL_PYTHON", sys.executable), "-m", "venv", directory)
    yield directory / "bin"
    shutil.rmtree(directory)


def test_wheel_contains_exactly_the_package_files():
    package = clone_repository("source") / "forecaster"
    nested = package / "reporting/html/templates/one/two/probe.js"
    nested.parent.mkdir(parents=True)
    nested.touch()
    expected = {path.relative_to(package.parent).as_posix() for path in package.rglob("*") if path.is_file()}
    with zipfile.ZipFile(build_wheel(package.parent)) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize(("make_requirement", "model"), [(build_wheel, "auto"), (make_git_url, "lstm")])
def test_fresh_install_runs_init_train_predict_update_and_report(bin_directory, make_requirement, model):
    pip, forecast = bin_directory / "pip", bin_directory / "forecast"
    run_process(pip, "uninstall", "--quiet", "--yes", "forecaster")
    run_process(pip, "install", "--quiet", make_requirement(clone_repository("source")))
    shutil.rmtree("source")
    sales = make_weekly_series(127).rename(columns={"y": "Umsatz"})
    for name, rows in {"mine.csv": sales[:120], "newer.csv": sales[120:]}.items():
        rows.to_csv(name, sep=";", decimal=",", index=False, date_format="%d.%m.%Y")

    run_process(forecast, "init", "mine.csv")
    run_process(forecast, "train", "mine.yaml", "--set", f"model={model}")
    (trained_record,) = Path("runs").glob("*/run.json")
    assert "2021-05-01" in run_process(forecast, "predict", "--run", "latest")
    assert "best" in run_process(forecast, "compare", trained_record.parent)

    run_process(forecast, "update", "--run", "latest", "--data", "newer.csv")
    (updated_record,) = set(Path("runs").glob("*/run.json")) - {trained_record}
    assert pd.read_csv(updated_record.with_name("forecast.csv"))["time"][0] == "2021-05-08"

    for run in (trained_record.parent, updated_record.parent):
        (run / "report.html").unlink(missing_ok=True)
        run_process(forecast, "report", run)
        page = (run / "report.html").read_text()
        assert ("Umsatz" in page, "data:image/png" in page) == (True, True)
