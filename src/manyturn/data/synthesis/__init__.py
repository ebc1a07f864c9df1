"""Making conversations to train on, and keeping those that pass their checks."""
