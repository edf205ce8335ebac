"""Cells to typed columns: the codebook, and the parser that follows it."""
