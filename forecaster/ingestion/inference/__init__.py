"""Inference of a schema and of column roles from a raw table."""
