"""The code that reproduces the paper: its baselines, data sets and experiments."""
