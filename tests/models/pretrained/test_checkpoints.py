from pathlib import Path

import pytest

from forecaster.errors import InputError
from forecaster.models.pretrained.checkpoints import load_chronos_checkpoint
from tests.helpers import make_weekly_series, write_config
from tests.models.pretrained.stand_ins import write_tiny_checkpoint

pytestmark = pytest.mark.external


class ProxyError(Exception):
    """Like the HTTP client's, it is no `OSError`."""


def mock_hub_behind_broken_proxy(monkeypatch, cache_directory=None):
    def download_file(name, file_name, revision, local_files_only):
        if not local_files_only:
            raise ProxyError("407 Proxy Authentication Required")
        if cache_directory is None:
            raise FileNotFoundError(file_name)
        return str(cache_directory / file_name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)


@pytest.mark.parametrize("model", ["pretrained", {"type": "auto", "pretrained": True}], ids=str)
def test_failed_download_names_the_model_the_cause_and_the_setting(model, monkeypatch, run_cli):
    mock_hub_behind_broken_proxy(monkeypatch)
    result = run_cli("train", write_config(make_weekly_series(), model=model))
    assert result.code == 2
    assert all(text in result.err for text in ("amazon/chronos-3-small", "407 Proxy", "model.name"))


def test_cached_checkpoint_loads_although_the_proxy_fails(monkeypatch):
    write_tiny_checkpoint("chronos-3")
    mock_hub_behind_broken_proxy(monkeypatch, Path("weights").absolute())
    assert load_chronos_checkpoint("someone/model", None, False)[1] == "weights"


@pytest.mark.parametrize("generation", ["chronos-2", "chronos-3"])
def test_bfloat16_leaves_the_rotary_frequencies_in_float32(generation, monkeypatch):
    import torch

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    write_tiny_checkpoint(generation)
    adapter, _ = load_chronos_checkpoint("weights", None, True)
    model = adapter.pipeline.inner_model
    assert torch.bfloat16 in {parameter.dtype for parameter in model.parameters()}
    assert {buffer.dtype for name, buffer in model.named_buffers() if "inv_freq" in name} == {torch.float32}
    model_input = {"target": torch.arange(20.0)[None], "past_covariates": {}, "future_covariates": {}}
    flags = {"is_joint": False, "is_augmented": True, "differences_trends": True}
    assert adapter.predict_quantiles([model_input], 2, [0.5], **flags)[0].shape == (1, 2, 1)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("config.json", "{"),
        ("config.json", '{"model_type": "t5"}'),
        ("model.safetensors", "text"),
        ("adapter_config.json", "{}"),
    ],
)
def test_directory_that_is_no_chronos_model_is_refused(file_name, content):
    write_tiny_checkpoint("chronos-3")
    Path("weights", file_name).write_text(content)
    with pytest.raises(InputError) as error:
        load_chronos_checkpoint("weights", None, False)
    assert error.value.setting == "model.name"
