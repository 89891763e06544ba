"""Fitting, calibration and prediction, and loading a model from a run."""
