"""Conversion of raw tables to observations."""
