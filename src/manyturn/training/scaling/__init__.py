"""Several processes, and sampling from a server."""
