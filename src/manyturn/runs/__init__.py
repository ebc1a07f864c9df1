"""Runs: planning episodes, playing them, and keeping them in one file."""
