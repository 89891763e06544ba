"""Ordering policies and their replay, as functions of arrays."""
