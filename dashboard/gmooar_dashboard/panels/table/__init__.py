"""The panel for a table, with one module for each of its cards."""
