"""Compiles a loop as a TensorFlow function, whose XLA executables are cached between runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import tensorflow as tf

from forecaster.errors import truncate_text
from forecaster.neural.backends.tensorflow import compile_cache

FunctionWrapper = Callable[[Callable[..., Any]], Callable[..., Any]]


class CompiledLoop:
    """Compiles `loop(wrap_function, *arguments)`, which must wrap each function that it calls in `wrap_function`.

    XLA compiles the whole loop or, with `compiles_per_function`, only the wrapped functions, which TensorFlow can then
    run concurrently.
    """

    def __init__(
        self,
        loop: Callable[..., Any],
        cache_key: str,
        compiles_per_function: bool,
        variables: list[Any],
        xla_tracing_context: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.loop = loop
        self.cache_key = cache_key
        self.compiles_per_function = compiles_per_function
        self.variables = variables
        """The variables that the loop modifies. They are restored after a failed call."""
        self.xla_tracing_context = xla_tracing_context
        """Entered during tracing, except after a fallback from XLA."""
        self.xla_error: str | None = None
        """The error that caused a fallback from XLA."""
        self._functions_by_size: dict[tuple[int, ...], Any] = {}

    def __call__(self, data: list[Any], *arguments: Any) -> Any:
        row_counts = tuple(tensor.shape[0] for tensor in data)
        if row_counts in self._functions_by_size:
            return self._functions_by_size[row_counts](data, *arguments)
        with compile_cache.cache_executables(f"{self.cache_key} {row_counts}"):
            self._functions_by_size[row_counts], results = self._compile_and_call((data, *arguments))
        return results

    def _compile_and_call(self, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        """Try XLA twice, then fall back to plain TensorFlow.

        XLA raises if it cannot load a cached executable or store a new one, and neither may fail the run.
        """
        initial_values = [variable.numpy() for variable in self.variables]
        for _ in range(2):
            try:
                return self._trace_and_call(arguments, uses_xla=True)
            except tf.errors.OpError as error:
                error_message = truncate_text(" ".join(error.message.split()), 200)
                compile_cache.clear_scratch_directory()
                for variable, value in zip(self.variables, initial_values, strict=True):
                    variable.assign(value)
        self.xla_error = error_message
        return self._trace_and_call(arguments, uses_xla=False)

    def _trace_and_call(self, arguments: tuple[Any, ...], uses_xla: bool) -> tuple[Any, Any]:
        wrap_function: FunctionWrapper = (
            partial(tf.function, jit_compile=uses_xla, autograph=False)
            if self.compiles_per_function
            else lambda inner: inner
        )
        loop_function = tf.function(
            partial(self.loop, wrap_function), jit_compile=uses_xla and not self.compiles_per_function, autograph=False
        )
        with self.xla_tracing_context() if uses_xla else nullcontext():
            concrete_function = loop_function.get_concrete_function(*arguments)
        return concrete_function, concrete_function(*arguments)
