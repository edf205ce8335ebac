"""From a raw table to the rows of a window: the codebook, typing, joins, scoring and maturity."""
