"""Images as the cells of a column."""
