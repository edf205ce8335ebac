"""From files, queries and data frames to one validated table."""
