"""Shares the user's batches among processes."""
