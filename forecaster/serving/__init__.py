"""The HTTP forecast server. This is the only package that imports FastAPI."""
