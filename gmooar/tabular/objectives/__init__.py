"""The objectives of a table: one class each, with its loss, metrics, outputs, export and evidence."""
