"""Reading people's tables, and checking a table problem against one. Imports no torch."""
