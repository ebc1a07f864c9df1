"""What a job shows: its figures, its warnings and its held-out result."""
