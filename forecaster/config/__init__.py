"""The config: its schema, the model registry, and loading. Nothing here imports Keras."""
