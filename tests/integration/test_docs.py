import glob
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pydantic import BaseModel

import forecaster
from forecaster.config.load import load_config
from forecaster.config.registry import BUILT_IN_MODELS
from forecaster.config.schema import Experiment
from tests.helpers import REPOSITORY_ROOT, mark_slow_except

# Upper bounds of the test MAE, above the measured values by a margin for differences between processors.
MAX_TEST_MAE = {
    "demo": 3.2,
    "employment": 40,
    "hourly": 0.15,
    "layers": 2.35,
    "recipe3_weather": 3.3,
    "recipe4_temperature": 2.9,
}
# The true next values of the configs that have no test rows. Without scaling, an LSTM extrapolates imprecisely.
EXPECTED_FORECASTS = {
    "recipe1_bidirectional_lstm": pytest.approx([11], abs=0.75),
    "recipe1_lstm": pytest.approx([11], abs=1.5),
    "recipe1_mlp": pytest.approx([11], abs=0.25),
    "recipe1_stacked_lstm": pytest.approx([11], abs=1.5),
    "recipe2_cnn": pytest.approx([100, 105, 205], rel=0.03),
}


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY_ROOT / page).read_text(), re.S)


@pytest.mark.draws
@pytest.mark.parametrize(
    "name",
    mark_slow_except({path.stem for path in REPOSITORY_ROOT.glob("configs/*.yaml")} - {"orders", "kitchen"}, {"demo"}),
)
def test_shipped_config_trains_and_meets_its_accuracy_bound(name):
    run = forecaster.train(REPOSITORY_ROOT / f"configs/{name}.yaml")
    assert len(run.forecast) >= 1
    assert run.forecast["forecast"].notna().all()
    if name in EXPECTED_FORECASTS:
        assert run.forecast["forecast"].tolist() == EXPECTED_FORECASTS[name]
    else:
        assert run.metrics["test"]["mae"] < MAX_TEST_MAE[name]
    assert run.get_plot_path("chained").exists() == ("recipe4" in name)


@pytest.mark.slow
def test_readme_commands_succeed(run_cli):
    shutil.copytree(REPOSITORY_ROOT / "data", "data")
    lines = [
        line
        for block in read_code_blocks("README.md", "sh")
        for line in block.splitlines()
        if line.startswith("forecast ")
    ]
    assert len(lines) >= 4
    for line in lines:
        assert run_cli(*shlex.split(line, comments=True)[1:]).code == 0, line
    exec(read_code_blocks("README.md", "python")[0])


def test_python_example_of_the_command_reference_gives_an_accurate_forecast():
    for directory in ("configs", "data"):
        shutil.copytree(REPOSITORY_ROOT / directory, directory)
    namespace = {}
    exec("\n".join(read_code_blocks("docs/commands.md", "python")), namespace)
    run = namespace["run"]
    assert run.metrics["test"]["mae"] < MAX_TEST_MAE["demo"]
    points = namespace["model"].predict(horizon=3)["forecast"]
    assert points.tolist() == pytest.approx(run.forecast["forecast"][:3].tolist(), rel=1e-4)


@pytest.mark.slow
def test_keras_guide_examples_run():
    shutil.copytree(REPOSITORY_ROOT / "data", "data")
    exec("\n".join(read_code_blocks("docs/keras.md", "python")), namespace := {})
    assert namespace["degrees"].shape == namespace["parts"].test.y.shape
    assert namespace["run"].metrics["test"]["bias"] > 0


@pytest.mark.slow
def test_demand_guide_computes_order_quantities(run_cli):
    for directory in ("configs", "data"):
        shutil.copytree(REPOSITORY_ROOT / directory, directory)
    for line in "".join(read_code_blocks("docs/demand.md", "sh")).splitlines():
        assert run_cli(*shlex.split(line)[1:]).code == 0, line
    orders = pd.read_excel("order.xlsx", engine="calamine")
    assert (len(orders), list(orders["group"].unique())) == (9, ["coffee", "tea", "equipment"])
    assert (orders["order_quantity"] + orders["on_hand"] + orders["on_order"] >= orders["order_up_to"]).all()
    assert (orders["order_quantity"] % orders["pack_size"] == 0).all()
    kitchen_run = forecaster.Run.open("latest")
    assert kitchen_run.alerts.empty
    thursday_and_friday = kitchen_run.forecast.query("step in (4, 5)")["forecast"].tolist()
    assert thursday_and_friday == pytest.approx([60, 144, 80, 96, 45, 54], rel=0.12)
    (final_run,) = Path("runs").glob("*-orders-final")
    sums_by_level = forecaster.Run.open(final_run).totals.groupby("level")["forecast"].sum()
    assert sums_by_level["group"] == pytest.approx(sums_by_level["series"])


@pytest.mark.slow
def test_tutorial_commands_succeed(run_cli):
    shutil.copytree(REPOSITORY_ROOT / "data", "data")
    for block in read_code_blocks("docs/tutorial.md", "sh"):
        for line in block.splitlines():
            arguments = [path for token in shlex.split(line)[1:] for path in glob.glob(token) or [token]]
            fast_overrides = ["--set", "training={epochs: 1, steps_per_epoch: 2}"] * (
                "jobs.yaml" in arguments and "train" in arguments
            )
            assert run_cli(*arguments, *fast_overrides).code == 0, line
    assert Path("next.csv").exists()


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tutorial.md", "docs/config.md", "docs/models.md", "docs/choosing.md", "docs/demand.md"]
)
def test_yaml_examples_are_valid_configs(page):
    for block in read_code_blocks(page, "yaml"):
        Path("c.yaml").write_text(block)
        assert load_config("c.yaml", {} if "target:" in block else {"target": "y"}).experiment.target


def iter_setting_paths(section, prefix=""):
    for name, field in section.model_fields.items():
        annotations = [field.annotation, *getattr(field.annotation, "__args__", ())]
        subsections = [
            annotation
            for annotation in annotations
            if isinstance(annotation, type) and issubclass(annotation, BaseModel) and name != "model"
        ]
        yield from iter_setting_paths(subsections[0], f"{prefix}{name}.") if subsections else [f"{prefix}{name}"]


def test_reference_tables_list_all_settings_and_model_options():
    def read_table_rows(page):
        return re.findall(r"^\| `([\w.]+)` \|(.*)", (REPOSITORY_ROOT / page).read_text(), re.M)

    assert sorted(name for name, _ in read_table_rows("docs/config.md")) == sorted(iter_setting_paths(Experiment))
    rows = dict(read_table_rows("docs/models.md"))
    for name, entry in BUILT_IN_MODELS.items():
        assert all(
            f"`{option}" in rows[name] for option in entry.options.model_fields.keys() - {"type", "head", "dropout"}
        ), name


@pytest.mark.usefixtures("without_report")
@pytest.mark.external
def test_migration_guide_commands_succeed(run_cli):
    shutil.copytree(REPOSITORY_ROOT / "data", "data")
    page = "docs/from-tutorials.md"
    (config,) = read_code_blocks(page, "yaml")
    Path("lstm.yaml").write_text(config)
    for line in "".join(read_code_blocks(page, "sh")).splitlines():
        assert run_cli(*line.split()[1:]).code == 0, line
    assert len(forecaster.compare(["runs"])) > 1


@pytest.mark.usefixtures("without_report")
@pytest.mark.external
def test_tutorial_notebook_runs_and_shows_no_plot_twice():
    import nbclient
    import nbformat

    shutil.copytree(REPOSITORY_ROOT / "data", "data")
    Path("docs").mkdir()
    notebook = nbformat.read(REPOSITORY_ROOT / "docs/tutorial.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    # With pyplot's backend active, a notebook has a second way to show figures.
    notebook.cells += map(nbformat.v4.new_code_cell, ["%matplotlib inline", "run.plot()"])
    nbclient.execute(notebook, cwd="docs")
    for cell in filter(lambda cell: cell.cell_type == "code", notebook.cells):
        image_count = sum("image/png" in output.get("data", {}) for output in cell.outputs)
        assert image_count == cell.source.count(".plot("), cell.source
    assert "Verdict" in str([cell.get("outputs") for cell in notebook.cells])
    assert Path("runs/seattle.tex").exists()
