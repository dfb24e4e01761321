"""Plotly figures as plain dicts, from pure functions. The browser fills in moving points and the theme's colours."""
