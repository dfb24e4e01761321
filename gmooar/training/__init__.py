"""The loop that every method runs in, with its checkpoints and its scoring."""
