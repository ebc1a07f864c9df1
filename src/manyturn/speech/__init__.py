"""Sound: reading it, making it from words, and timing who speaks when."""
