"""Neural models. Only this package imports Keras; importing it initializes TensorFlow with its logging suppressed."""

from forecaster.neural.backends.startup import initialize_keras

initialize_keras()
