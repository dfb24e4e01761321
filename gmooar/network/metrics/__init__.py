"""Computes the user's metrics on a whole split."""
