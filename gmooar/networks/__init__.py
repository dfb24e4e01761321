"""Plain networks, and what can be said of any network's layers and weights."""
