"""Everything that is stored. The database is the source of truth, and a file counts only once a row points to it."""
