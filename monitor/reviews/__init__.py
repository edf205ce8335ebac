"""Labels from chart review: how many to review, which rows, and joining the labels back."""
