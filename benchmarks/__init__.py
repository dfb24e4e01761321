"""Commands that print the figures in docs/results.md. Run each from the repository's root: `python -m benchmarks.NAME`."""
