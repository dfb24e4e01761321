"""Several classification tasks on one picture."""
