"""Candidate updates, their evaluation, and the one to advise."""
