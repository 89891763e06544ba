"""One module for each architecture.

`build(inputs, options)` returns either features, which the shared head projects to a forecast, or a forecast of shape
[batch, step, target, output].
"""
