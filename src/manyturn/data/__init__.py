"""Making things to learn from, out of tasks and runs."""
