"""Plain records for a run's spec, recipe and results. This package imports no torch."""
