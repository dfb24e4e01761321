"""Everything that is stored. The database is the truth; files count once a row points to them."""
