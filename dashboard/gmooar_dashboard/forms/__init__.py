"""The parts of the New run and Datasets pages."""
