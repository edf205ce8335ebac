"""Labelled predictions of a binary model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from detectors.core.arrays import Array, Bools, Floats, Ints, dense_ranks
from detectors.core.logistic import logit
from detectors.core.patients import Patients


@dataclass(frozen=True)
class Outcomes:
    """A binary model's labels and scores, with their patients and weights. Build one with `Outcomes.of`."""

    labels: Floats
    """0 or 1."""
    scores: Floats
    threshold: float
    patients: Patients
    weights: Floats
    """How many rows each stands for, when only a sample was labelled."""

    @classmethod
    def of(
        cls, labels: Any, scores: Any, *, threshold: float = 0.5, patients: Any = None, weights: Any = None
    ) -> "Outcomes":
        """Rows without a label or a score (NaN) are left out."""
        y, s = np.asarray(labels, float), np.asarray(scores, float)
        if y.shape != s.shape or y.ndim != 1:
            raise ValueError("labels and scores must be one-dimensional and of one length")
        known = np.isfinite(y) & np.isfinite(s)
        if ((y != 0) & (y != 1) & known).any():
            raise ValueError("labels must be 0, 1 or NaN")
        w = np.ones(len(y)) if weights is None else np.asarray(weights, float)
        outcomes = cls(y, s, threshold, Patients.of(patients, len(y)), w)
        return outcomes if known.all() else outcomes[known]

    def __getitem__(self, rows: Array) -> "Outcomes":
        return Outcomes(self.labels[rows], self.scores[rows], self.threshold, self.patients[rows], self.weights[rows])

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def events(self) -> Bools:
        return np.asarray(self.labels == 1)

    @cached_property
    def flags(self) -> Bools:
        return self.scores >= self.threshold

    @cached_property
    def logits(self) -> Floats:
        return logit(self.scores)

    @cached_property
    def ranks(self) -> Ints:
        """Dense ranks of the scores, from 0."""
        return dense_ranks(self.scores)

    @cached_property
    def rarer_class(self) -> int:
        """Patients with an event or patients without one, whichever are fewer."""
        return int(self.patients.count_by(self.events.astype(np.intp), 2).min())
