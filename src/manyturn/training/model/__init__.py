"""The weights in training, in memory and in their folder."""
