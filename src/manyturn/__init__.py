"""Measure, diagnose, fix and train away what language models lose over many turns."""
