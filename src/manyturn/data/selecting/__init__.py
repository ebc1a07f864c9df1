"""Choosing conversations or tasks to learn from, without a model."""
