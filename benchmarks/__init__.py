"""Commands that print the figures in docs/results.md. Run `python -m benchmarks.NAME` from the repository's root."""
