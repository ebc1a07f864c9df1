"""Where tasks come from: files, records given in Python, and generated families."""
