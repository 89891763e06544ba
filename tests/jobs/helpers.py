"""Shared by the tests of `forecaster.jobs`."""

LINEAR_CONFIG = {"target": "y", "model": "linear", "n_steps": 7, "horizon": 5, "split": {"val": 20, "test": 30}}
