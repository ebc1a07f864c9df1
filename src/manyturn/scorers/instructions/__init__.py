"""Not built yet."""

SCORERS = {}
