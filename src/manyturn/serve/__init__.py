"""The proxy: a chat server that puts a context strategy in front of any model."""
