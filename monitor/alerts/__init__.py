"""Incidents, their messages, and delivery."""
