"""Guess a first configuration from an export."""
