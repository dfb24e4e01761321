"""The methods that the paper compares GMOOAR with."""
