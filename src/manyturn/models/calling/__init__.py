"""Tool calls as the text that a model reads and writes. All of it is pure."""
