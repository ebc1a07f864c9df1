"""Turning single-turn tasks into tasks of several turns."""
