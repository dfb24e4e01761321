"""Methods: each owns its network, optimisers, vectors and random state, and learns from one batch a step."""
