"""What a guard did in a run, and what it would do with recorded conversations."""
