"""Problems that a caller makes from a network, a function or a table."""
