"""Concept drift: has the outcome changed among patients whom the model scores alike?

Detectors take cases in order of prediction time. Their state is plain JSON and holds no patient.
"""
