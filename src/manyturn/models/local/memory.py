"""Hands freed memory back to the system, and tells when it has run out."""

import ctypes
import gc
import re
import sys


def give_memory_back() -> None:
    """Or a program that loads and closes models in turn would grow by one model each time."""
    gc.collect()
    trim_heap()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def is_out_of_memory(error: Exception) -> bool:
    """By its words, as on MPS and on a CPU torch raises a plain `RuntimeError`."""
    said = re.search("out of memory|DefaultCPUAllocator", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(said))


def trim_heap() -> None:
    """glibc keeps what a thread has freed, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
