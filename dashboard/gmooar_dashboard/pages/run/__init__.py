"""A run's page and its three tabs. What differs between kinds of problem is in `gmooar_dashboard.panels`."""
