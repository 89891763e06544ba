"""File formats. `sources.files.FORMATS` lists the readers, each of which turns a `Source` into raw tables."""
