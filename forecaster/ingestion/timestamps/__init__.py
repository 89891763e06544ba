"""Parsing of times, and their alignment to a grid."""
