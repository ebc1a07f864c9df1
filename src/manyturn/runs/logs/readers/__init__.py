"""A reader for each format: `fits(fields)` says whether a record is its own."""
