import contextlib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecaster import InputError
from forecaster.config.json_schema import build_json_schema
from forecaster.config.load import flatten_settings, load_config, validate_settings
from forecaster.config.registry import BUILT_IN_MODELS
from forecaster.config.schema import Experiment
from forecaster.config.yaml_text import dump_yaml

YAML_ALIAS_BOMB = "a: &a [x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)
KEYWORDS = st.sampled_from(
    [*BUILT_IN_MODELS, "type", "model", "members", "layers", "low", "high", "Dense", "15%", "utf-8"]
)


def load_experiment(text, *overrides):
    Path("c.yaml").write_bytes(text.encode(errors="replace") if isinstance(text, str) else text)
    return load_config("c.yaml", overrides).experiment


def collect_error_lines(text, *overrides):
    with pytest.raises(InputError) as error_info:
        load_experiment(text, *overrides)
    return str(error_info.value).splitlines()


def test_all_errors_are_listed_with_line_numbers_and_suggestions():
    error_lines = collect_error_lines(
        "target: y\nhorizn: 3\nmodel:\n  type: lstm\n  unit: 5\nscaling: minmux\ntraining:\n  epochs: 0\n"
    )
    assert sorted(error_lines) == [
        'c.yaml:2: horizn is not a setting. Did you mean "horizon"?',
        'c.yaml:5: model.unit is not an option of lstm. Did you mean "units"?',
        'c.yaml:6: scaling cannot be "minmux". Did you mean "minmax"?',
        "c.yaml:8: training.epochs is 0, and must be at least 1.",
    ]


def test_yaml_scalars_are_parsed_by_the_type_of_the_setting():
    experiment = load_experiment(
        "Target: [no, 007, 2020]\nhorizon: 010\nTraining: {learning-rate: 1e-4}\n"
        "callbacks: {early_stopping: off}\nmodel: LSTM"
    )
    assert (experiment.target, experiment.horizon, experiment.training.learning_rate) == (
        ["no", "007", "2020"],
        10,
        1e-4,
    )
    assert (experiment.callbacks.early_stopping, experiment.model.type) == (False, "lstm")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_with_windows_encoding_and_line_endings_loads(encoding):
    assert (
        load_experiment("target: Größe\r\nsplit:\r\n\tval: 10%\r\n".encode(encoding)).to_dict()["split"]["val"] == 0.1
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target: y\ntarget: z", "c.yaml:2: target is set twice"),
        ("target: !!python/object/apply:os.system [ls]", "tags"),
        ("target: " + "[" * 200, "nested too deeply"),
        (YAML_ALIAS_BOMB, "too large"),
        ("#" * 300_000, "256 KB"),
        ("target: [y", "not valid YAML"),
        ("", "keys and values"),
        ("target: y\nstrategy: recursive\ncovariates: {past: [x]}", "c.yaml:2: strategy cannot be recursive"),
        ("target: y\ncovariates: {future: [y]}", "in target already"),
        ("target: y\nmodel: {type: layers, layers: [{type: Lambda}]}", "cannot be"),
        ("target: y\nmodel: {type: layers, layers: [{type: Dense, rate: 0.1}]}", "Dense needs it"),
        ("target: y\nmodel: {type: mlp, units: 1000000}", "at most 8,192"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_config_is_rejected_with_the_cause(text, message):
    assert message in "\n".join(collect_error_lines(text))


def test_override_expands_shorthand_and_is_named_in_errors():
    assert load_experiment("target: y\nmodel: lstm", "model.units=[3, 4]").model.units == [3, 4]
    assert collect_error_lines("target: y", "training.epoch=3")[0].startswith("--set training.epoch: ")


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_dumped_config_round_trips_and_matches_the_json_schema(name):
    experiment = validate_settings(
        {"name": "1e3", "target": "007", "time": False, "model": name, "callbacks": {"early_stopping": False}}
    )
    assert load_experiment(dump_yaml(experiment.to_dict())) == experiment
    jsonschema.validate(experiment.to_dict(), build_json_schema())


SETTING_PATHS = [
    *Experiment.model_fields,
    *flatten_settings(validate_settings({"target": "y", "model": "cnn"}).model_dump()),
    "tune.space.x",
]

SETTING_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | KEYWORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=500)
@given(st.dictionaries(st.sampled_from(SETTING_PATHS), SETTING_VALUES, max_size=3))
@pytest.mark.slow
def test_arbitrary_overrides_load_or_raise_input_error(overrides):
    with contextlib.suppress(InputError):
        assert load_config({"target": "y"}, overrides).experiment.to_dict()["target"] is not None


@settings(max_examples=300)
@given(
    st.binary(max_size=40)
    | st.lists(st.sampled_from([*":-[]{},#&*!|>'\"\n\t ?%\\", "target", ": ", "a", "1", "<<", "---"])).map("".join)
)
def test_arbitrary_text_loads_or_raises_input_error(text):
    with contextlib.suppress(InputError):
        assert load_experiment(text).target


def test_member_weights_directory_is_resolved_relative_to_the_config():
    Path("project/weights").mkdir(parents=True)
    Path("project/c.yaml").write_text(
        "target: y\nmodel: {type: ensemble, members: [{type: pretrained, name: weights}]}"
    )
    assert load_config("project/c.yaml").experiment.model.members[0].model.name == str(Path.cwd() / "project/weights")
