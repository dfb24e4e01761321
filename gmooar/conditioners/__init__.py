"""Conditioners: each turns a plain network into a family of solutions, and is built from a stored configuration."""
