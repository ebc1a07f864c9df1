"""Confined processes, for code that a model wrote."""
