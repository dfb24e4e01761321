"""The REST API, with the database, files and queue behind it."""
