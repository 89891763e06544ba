"""Files, directories, archives and DataFrames as raw tables."""
