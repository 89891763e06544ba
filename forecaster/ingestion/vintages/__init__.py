"""Forecasts of future covariates, by their time of issue."""
