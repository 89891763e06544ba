"""Charts, tables, HTML pages and output files. This package reads runs, never models."""
