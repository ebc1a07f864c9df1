"""What a run shows: figures, contrasts, and the reports that present them."""
