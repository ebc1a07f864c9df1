"""One trainer, assembled from the parts that a recipe names. Importing this loads no torch."""
