"""Small checkpoints with random weights, and a stand-in for a pipeline that needs no PyTorch."""

from types import SimpleNamespace

import numpy as np
from scipy import stats

import forecaster.errors
from forecaster.models.pretrained.pipeline_adapter import PipelineAdapter

DECILES = [step / 10 for step in range(1, 10)]
CHRONOS_3_LEVELS = [0.001, 0.005, *(step / 100 for step in range(1, 100)), 0.995, 0.999]
GENERATIONS = ["chronos", "bolt", "chronos-2", "chronos-3"]


def build_tiny_model(generation):
    import chronos
    import transformers

    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    shape = {"context_length": 64, "input_patch_size": 4, "input_patch_stride": 4, "use_reg_token": True}
    if generation == "chronos-3":
        shape |= {"output_patch_size": 4, "max_output_patches": 8, "quantiles": CHRONOS_3_LEVELS}
        return chronos.Chronos3Model(chronos.Chronos3Config(**sizes | {"d_kv": 8}, chronos_config=shape))
    if generation == "chronos-2":
        shape |= {"output_patch_size": 4, "quantiles": DECILES}
        config = chronos.chronos2.Chronos2CoreConfig(
            **sizes, initializer_factor=1.0, chronos_config=shape, chronos_pipeline_class="Chronos2Pipeline"
        )
        return chronos.Chronos2Model(config)
    config = transformers.T5Config(**sizes, vocab_size=32, decoder_start_token_id=0)
    if generation == "bolt":
        config.chronos_config = shape | {"prediction_length": 8, "quantiles": DECILES}
        config.chronos_pipeline_class = "ChronosBoltPipeline"
        return chronos.chronos_bolt.ChronosBoltModelForForecasting(config)
    config.chronos_config = {
        "tokenizer_class": "MeanScaleUniformBins",
        "tokenizer_kwargs": {"low_limit": -3, "high_limit": 3},
        "context_length": 16,
        "prediction_length": 8,
        "n_tokens": 32,
        "n_special_tokens": 2,
        "pad_token_id": 0,
        "eos_token_id": 1,
        "use_eos_token": True,
        "model_type": "seq2seq",
        "num_samples": 20,
        "temperature": 1.0,
        "top_k": 20,
        "top_p": 1.0,
    }
    return transformers.T5ForConditionalGeneration(config)


def write_tiny_checkpoint(generation, seed=0, omitted_name=None):
    """Write a checkpoint to the directory `weights`, and return a config for it."""
    import safetensors.torch
    import torch

    torch.manual_seed(seed)
    build_tiny_model(generation).save_pretrained("weights")
    weights = safetensors.torch.load_file("weights/model.safetensors")
    retained_weights = {
        name: values.clone() for name, values in weights.items() if not omitted_name or omitted_name not in name
    }
    safetensors.torch.save_file(retained_weights, "weights/model.safetensors")
    return {"target": "y", "model": {"type": "pretrained", "name": "weights", "context": 32}, "non_negative": False}


class StandInPipeline:
    """Forecasts with `predict_median(history, steps)`, and counts the patches that a transformer would read."""

    quantiles = DECILES
    model_context_length = 8192

    def __init__(self, predict_median, parameter_count, noise_scale):
        self.predict_median = predict_median
        self.noise_scale = noise_scale
        config = SimpleNamespace(chronos_config={"input_patch_size": 16})
        self.inner_model = SimpleNamespace(config=config, num_parameters=lambda: parameter_count)
        self.patch_count = 0

    def predict(self, inputs, cross_learning=False):
        raise NotImplementedError

    def predict_quantiles(self, inputs, steps, levels, **_):
        outputs = []
        for model_input in inputs:
            channel_count = len(model_input["target"]) + len(model_input["past_covariates"])
            self.patch_count += channel_count * (-(-model_input["target"].shape[1] // 16) + 1 + -(-steps // 16))
            medians = np.array([self.predict_median(history, steps) for history in model_input["target"]])
            values = medians[..., None] + self.noise_scale * stats.norm.ppf(levels)
            outputs.append(SimpleNamespace(float=lambda values=values: SimpleNamespace(numpy=lambda: values)))
        return outputs, None


def install_stand_in(monkeypatch, predict_median, parameter_count=1000, noise_scale=1.0):
    """Make every pretrained model load a `StandInPipeline`, and return that."""
    pipeline = StandInPipeline(predict_median, parameter_count, noise_scale)
    for module in ("pretrained.chronos", "ensembles.pretrained_blend"):
        monkeypatch.setattr(
            f"forecaster.models.{module}.load_chronos_checkpoint", lambda *_: (PipelineAdapter(pipeline), "commit")
        )
    monkeypatch.setitem(forecaster.errors.EXTRA_MODULES, "pretrained", "numpy")
    return pipeline
