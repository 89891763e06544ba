"""Metrics, and forecasts as long tables."""
