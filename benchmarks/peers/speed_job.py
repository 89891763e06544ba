"""Training jobs for PyTorch, NeuralForecast and Darts. Runs in the peers' own environment.

Usage: speed_job.py TOOL MODEL DATA. The sizes match those in benchmarks/scale.py.
"""

import json
import logging
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import torch

N_STEPS = 96
HORIZON = 24
BATCH_SIZE = 64
TRAINING_STEPS = 1000
QUIET_TRAINER_OPTIONS = {
    "enable_progress_bar": False,
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
}


def run_torch_loop(name, table):
    values = torch.tensor(table["y"].to_numpy(), dtype=torch.float32)
    inputs = values.unfold(0, N_STEPS, 1)[:-1, :, None].contiguous()
    labels = values[N_STEPS:, None]
    recurrent = getattr(torch.nn, name.upper())(1, 64, batch_first=True)
    output = torch.nn.Linear(64, 1)
    optimizer = torch.optim.Adam([*recurrent.parameters(), *output.parameters()])
    epoch_end_times = []
    for _ in range(4):
        for batch in torch.randperm(len(labels)).split(BATCH_SIZE):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(output(recurrent(inputs[batch])[0][:, -1]), labels[batch]).backward()
            optimizer.step()
        epoch_end_times.append(time.perf_counter())
    return {"epoch": float(np.median(np.diff(epoch_end_times)))}


def run_neuralforecast(name, table):
    from neuralforecast import NeuralForecast, models

    model_specs = {
        "lstm": (models.LSTM, {"encoder_n_layers": 1, "encoder_hidden_size": 64, "decoder_layers": 1}),
        "nhits": (
            models.NHITS,
            {"mlp_units": [[512, 512]] * 3, "n_pool_kernel_size": [4, 2, 1], "n_freq_downsample": [4, 2, 1]},
        ),
        "tide": (
            models.TiDE,
            {"hidden_size": 256, "decoder_output_dim": 8, "temporal_decoder_dim": 32, "dropout": 0.0},
        ),
    }
    model_class, model_options = model_specs[name]
    model = model_class(
        HORIZON,
        N_STEPS,
        max_steps=TRAINING_STEPS,
        windows_batch_size=BATCH_SIZE,
        scaler_type="standard",
        **model_options,
        **QUIET_TRAINER_OPTIONS,
    )
    model.lr_decay_steps = int(model.lr_decay_steps)  # Without decay it is a float, which PyTorch refuses.
    rows = pd.DataFrame({"unique_id": "a", "ds": range(len(table)), "y": table["y"]})
    forecaster = NeuralForecast([model], freq=1)
    forecaster.fit(rows[:-HORIZON])
    return {"mae": float(np.abs(forecaster.predict().iloc[:, -1].to_numpy() - rows["y"][-HORIZON:].to_numpy()).mean())}


def run_darts(name, table):
    from darts import TimeSeries, models

    model_specs = {
        "lstm": (models.BlockRNNModel, {"model": "LSTM", "hidden_dim": 64}),
        "nhits": (
            models.NHiTSModel,
            {
                "layer_widths": 512,
                "pooling_kernel_sizes": ((4,), (2,), (1,)),
                "n_freq_downsample": ((4,), (2,), (1,)),
                "dropout": 0.0,
            },
        ),
        "tide": (
            models.TiDEModel,
            {"hidden_size": 256, "decoder_output_dim": 8, "temporal_decoder_hidden": 32, "dropout": 0.0},
        ),
    }
    model_class, model_options = model_specs[name]
    trainer = QUIET_TRAINER_OPTIONS | {"max_steps": TRAINING_STEPS}
    model = model_class(
        N_STEPS, HORIZON, batch_size=BATCH_SIZE, pl_trainer_kwargs=trainer, work_dir=tempfile.mkdtemp(), **model_options
    )
    values = table["y"].to_numpy("float32")
    model.fit(TimeSeries.from_values(values[:-HORIZON]))
    return {"mae": float(np.abs(model.predict(HORIZON).values()[:, 0] - values[-HORIZON:]).mean())}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    tool, name, data = sys.argv[1:]
    print(
        json.dumps(
            {"torch": run_torch_loop, "neuralforecast": run_neuralforecast, "darts": run_darts}[tool](
                name, pd.read_csv(data)
            )
        )
    )
