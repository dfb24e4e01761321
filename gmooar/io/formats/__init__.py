"""One reader for each format of table file."""
