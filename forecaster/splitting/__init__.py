"""Derives folds and forecast origins from the split settings."""
