"""Data drift. Each detector summarises the reference once, and `check` compares a window with that summary."""
