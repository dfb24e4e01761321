"""Several classification tasks on one image."""
