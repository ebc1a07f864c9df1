"""The fault suite. The tests run it small, and `benchmarks/faults.py` at full size.

Each part returns figures, among them `problems`: a sentence for each promise that was broken.
"""
