"""Plans, runs and records work."""
