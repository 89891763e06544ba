"""Calibration of quantiles on past errors."""
