"""One module or package for each URL. Dash passes the query string to its `layout` as keyword arguments."""
