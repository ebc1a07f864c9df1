"""Making preference pairs from the episodes of a run."""
