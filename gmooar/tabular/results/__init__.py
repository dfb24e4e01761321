"""The records that a table's model answers with. Importing them needs no torch."""
