"""The scorers that run a reply in the sandbox."""
