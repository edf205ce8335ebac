"""Two models, or two reviewers, on the same cases."""
