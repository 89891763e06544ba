"""Export of a run's network as a standalone file."""
