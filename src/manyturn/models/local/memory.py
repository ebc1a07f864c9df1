"""Hands freed memory back to the system."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps what a thread has freed, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
