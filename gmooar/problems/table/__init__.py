"""Classification, regression and fairness objectives on a table."""
