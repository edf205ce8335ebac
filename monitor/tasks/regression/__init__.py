"""A predicted quantity, such as a length of stay in days."""
