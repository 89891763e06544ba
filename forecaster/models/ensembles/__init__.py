"""Ensembles, and the choice of their members."""
