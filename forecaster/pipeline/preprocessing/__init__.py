"""Causal transforms of the targets, which surround any model: it learns and forecasts the adjusted values."""
