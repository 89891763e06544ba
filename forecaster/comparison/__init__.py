"""Ranks forecasts and tests the significance of their differences."""
