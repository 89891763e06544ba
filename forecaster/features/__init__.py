"""Feature engineering: converts a `Panel` to scaled windows and lag features."""
