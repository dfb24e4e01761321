"""The parts of the New run and Datasets pages. `registry.py` picks the form for a kind of problem."""
