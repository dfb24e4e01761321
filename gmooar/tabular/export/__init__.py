"""What a table's model writes out: ONNX with an example script, and scored files."""
