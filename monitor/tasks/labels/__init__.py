"""Several yes-or-no labels at once. Any of a row's labels may be unknown."""
