"""Environments: everything on the other side of a conversation."""
