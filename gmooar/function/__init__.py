"""Differentiable functions of bounded variables: the user's own, and the paper's test functions."""
