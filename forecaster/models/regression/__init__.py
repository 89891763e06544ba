"""Global regression models."""
