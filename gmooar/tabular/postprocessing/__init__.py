"""The fair decision: a classifier's scores, shifted by Lagrange multipliers that close a gap."""
