from forecaster.config.load import validate_settings
from forecaster.config.registry import list_nested_models
from forecaster.runs.migrations import migrate_artifact


def list_weight_sources(settings):
    return [
        source
        for model in list_nested_models(validate_settings(settings).model)
        if (source := model.get_weights_source())
    ]


def test_pretrained_flag_of_an_earlier_run_keeps_meaning_chronos_2():
    members = [{"model": {"type": "auto", "pretrained": flag}} for flag in (True, False)]
    config = {"target": "y", "model": {"type": "ensemble", "members": members}}
    assert list_weight_sources(config) == ["amazon/chronos-3-small"]
    assert list_weight_sources(migrate_artifact("config", 2, config)) == ["amazon/chronos-2"]
    assert list_weight_sources(migrate_artifact("record", 2, {"request": config})["request"]) == ["amazon/chronos-2"]
