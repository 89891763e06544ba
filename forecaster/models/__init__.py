"""The `Model` base class, and all models that do not depend on Keras."""
