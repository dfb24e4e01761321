"""The form for a table: what to predict, which outcome is the good one, and to whom to be fair."""
