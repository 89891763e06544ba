"""The implementation of each command. These functions are also the Python API."""
