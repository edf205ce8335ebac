"""The sentences that a user reads about an audit."""
