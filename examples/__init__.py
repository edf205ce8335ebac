"""Synthetic ICU data for each kind of model. Run one with `python -m examples.NAME FOLDER`."""
