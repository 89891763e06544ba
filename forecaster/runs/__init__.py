"""The run directory: its files, its record and its format migrations."""
