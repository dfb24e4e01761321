"""What leaves a table's model: ONNX, scored files and the report."""
