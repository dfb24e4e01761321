"""Plain networks, and the conditioners that turn one into a family of solutions."""
