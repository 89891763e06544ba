"""Local statistical models, fitted on each series."""
