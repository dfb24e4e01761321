"""Trains a front inside another library's trainer. Only the module that you import loads its library."""
