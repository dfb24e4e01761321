"""Reads people's files as tables and images, and writes tables. It imports no torch."""
