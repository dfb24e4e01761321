"""Commands that print the figures in docs/results.md: `python -m benchmarks.NAME`, from the repository's root."""
