"""The mathematics of fronts, as pure functions. All objectives are minimised."""
