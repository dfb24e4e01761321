"""GMOOAR (Chen and Kwok, 2022). The algorithm is in gmooar.py."""
