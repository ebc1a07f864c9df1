"""The strategy `guard`: a check of the whole conversation before a reply goes out."""
