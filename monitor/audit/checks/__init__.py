"""Checks of one segment's inputs, scores, volume, labels and deployment against its reference."""
