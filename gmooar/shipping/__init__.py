"""What one takes away with a chosen model of a table: evidence, a report, scored rows and an ONNX file."""
