"""Chart specifications and their renderers."""
