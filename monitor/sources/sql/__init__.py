"""Sources that are SQL queries."""
