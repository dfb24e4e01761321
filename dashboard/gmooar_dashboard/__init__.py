"""The dashboard. It reaches the server through `gmooar.Client` alone."""
