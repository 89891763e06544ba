"""Detects problems in data and in trained models."""
