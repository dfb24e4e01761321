"""What one takes away: evidence, a report, scored rows, an ONNX file, and a comparison of runs."""
