"""Hands freed memory back to the system."""

import ctypes
import gc
import sys


def give_memory_back() -> None:
    """Or a program that loads and closes models in turn would grow by one model each time."""
    gc.collect()
    trim_heap()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def trim_heap() -> None:
    """glibc keeps what a thread has freed, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
