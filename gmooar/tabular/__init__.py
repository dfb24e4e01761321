"""Classification, regression and fairness objectives on a table, which may hold images and text."""
