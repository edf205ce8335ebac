"""Scores as production serves them: logged or from a model file, with any deployed correction."""
