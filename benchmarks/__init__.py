"""Benchmarks of accuracy and speed, with comparisons to other tools. See docs/benchmarks.md."""
