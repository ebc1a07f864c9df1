"""Models behind HTTP: one transport, and a translation for each wire format."""
