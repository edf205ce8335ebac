"""Drift of a text column: its length, its vocabulary, and whether a classifier can tell the two periods apart.

See Lopez-Paz and Oquab 2017 for classifier two-sample tests.

>>> import numpy as np
>>> from detectors import judge
>>> rng = np.random.default_rng(0)
>>> def notes(words):
...     return [" ".join(rng.choice(words.split(), 6)) for _ in range(400)]
>>> detector = TextDrift(notes("no acute nodule stable chest follow"), subject="report")
>>> finding, = judge([detector.check(notes("no acute nodule stable chest template"))])
>>> finding.status, finding.details["rose"][0], finding.details["fell"][0]
('alert', 'template', 'follow')
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from detectors.core.arrays import Array, Floats
from detectors.core.discrimination import auroc
from detectors.core.finding import Check
from detectors.core.patients import MIN_PATIENTS, Patients, paired_size
from detectors.core.shares import arcsine_change, p_beyond
from detectors.data.base import too_few
from detectors.data.numeric import MARGIN_KS, NumericDrift, ks_p

# Wording always wanders: on real narratives, two healthy neighbouring years can be told apart at AUROC 0.73.
MARGIN_AUROC = 0.8
MATERIAL_AUROC = 0.85
# Enough to know that AUROC to 0.01.
MAX_DOCUMENTS = 2000
_MIN_FOR_CLASSIFIER = 40
# Letters only: a token with digits may be a date or a record number.
_WORD = r"(?u)\b[^\W\d_]{2,30}\b"
_TERMS_NAMED = 8


@dataclass(frozen=True)
class _Corpus:
    lengths: Floats
    patients: Patients
    documents: Array
    """One a patient, and no more than MAX_DOCUMENTS."""

    @classmethod
    def of(cls, texts: Any, patients: Any) -> "_Corpus":
        column = pd.Series(texts, dtype="str")
        lengths = column.str.len().to_numpy(float, na_value=0)
        people = Patients.of(patients, len(column))[lengths > 0]
        rows = np.flatnonzero(lengths > 0)[people.one_row_each(MAX_DOCUMENTS)]
        return cls(lengths[lengths > 0], people, column.iloc[rows].to_numpy(object))


class TextDrift:
    def __init__(self, reference: Any, patients: Any = None, *, subject: str = "text") -> None:
        self.subject = subject
        self.reference = _Corpus.of(reference, patients)
        self._length = NumericDrift(self.reference.lengths, self.reference.patients, subject=subject, kind="text")

    def check(self, window: Any, patients: Any = None) -> Check:
        """The strongest of the three tests, with Bonferroni's correction."""
        before, after = self.reference, _Corpus.of(window, patients)
        if refusal := too_few("text", self.subject, before.patients, after.patients):
            return refusal
        length = self._length.check(after.lengths, after.patients)
        tests = [(length.material, length.p or 0.0)]
        sentences = [f"Length in characters: {length.message[0].lower()}{length.message[1:]}"]
        details: dict[str, Any] = {"histogram": length.details["histogram"], "length_ks": length.effect}
        p_change, area = length.p_change, None
        terms, present = _terms(np.concatenate([before.documents, after.documents]))
        recent = np.arange(present.shape[0]) >= len(before.documents)
        if len(terms) and min(len(before.documents), len(after.documents)) >= _MIN_FOR_CLASSIFIER:
            area, error = _separability(present, recent)
            novelty, p_novelty = _novelty(present, recent)
            tests += [(area >= MATERIAL_AUROC, float(ndtr((MARGIN_AUROC - area) / error))), p_novelty]
            p_change = min(p_change, float(ndtr((0.5 - area) / error)))
            details |= {"classifier_auroc": area, "unseen_words": novelty, **_moved_terms(terms, present, recent)}
            sentences.append(f"A classifier tells the periods apart at AUROC {area:.2f}.")
            sentences.append(f"Words unseen in the reference: {novelty[1]:.0%}, against {novelty[0]:.0%} within it.")
            for key, heading in (("rose", "More"), ("fell", "Less")):
                if details[key]:
                    sentences.append(f"{heading} common: {', '.join(details[key])}.")
        material, p = min(tests, key=lambda test: (not test[0], test[1]))
        return Check(
            "text",
            self.subject,
            " ".join(sentences),
            p=min(1.0, len(tests) * p),
            p_change=min(1.0, 2 * p_change),
            material=material,
            effect=area,
            threshold=MATERIAL_AUROC,
            details=details,
        )


def _terms(documents: Array) -> tuple[Array, Any]:
    from sklearn.feature_extraction.text import CountVectorizer  # Slow to import, and most models have no text.

    vectorizer = CountVectorizer(binary=True, token_pattern=_WORD, dtype=np.float64)
    # The extra document keeps the vocabulary from being empty when no note holds a word.
    present = vectorizer.fit_transform([*documents, "none"])[:-1]
    return (vectorizer.get_feature_names_out() if present.nnz else np.empty(0)), present


def _separability(present: Any, recent: Array) -> tuple[float, float]:
    """AUROC on a half that the classifier did not see, and its standard error."""
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.linear_model import LogisticRegression

    features = TfidfTransformer().fit_transform(present)
    held_out = np.arange(len(recent)) % 2 == 1
    model = LogisticRegression(solver="liblinear", class_weight="balanced", random_state=0)
    scores = model.fit(features[~held_out], recent[~held_out]).decision_function(features[held_out])
    ranks = np.unique(scores, return_inverse=True)[1]
    area, influence = auroc(recent[held_out].astype(float), ranks, np.ones(len(ranks)))
    smaller = min(recent[held_out].sum(), (~recent[held_out]).sum())
    # At the margin the variance is near this, however small it looks after a lucky split.
    return area, float(np.sqrt(max(influence @ influence, 0.05 / smaller)))


def _novelty(present: Any, recent: Array) -> tuple[list[float], tuple[bool, float]]:
    """Each document's share of words that half of the reference lacks: the other half against the window."""
    dictionary = ~recent & (np.arange(len(recent)) % 2 == 0)
    unseen = np.asarray(present[dictionary].sum(axis=0)).ravel() == 0
    shares = (present @ unseen) / np.maximum(np.asarray(present.sum(axis=1)).ravel(), 1)
    old, new = shares[~recent & ~dictionary], shares[recent]
    distance = NumericDrift(old).check(new).effect or 0.0
    # A few new words are normal, so the mean must rise by a twentieth of all words.
    material = bool(new.mean() - old.mean() >= 0.05)
    p = ks_p(distance, MARGIN_KS, paired_size(len(old), len(new)))
    return [round(float(side.mean()), 4) for side in (old, new)], (material, p)


def _moved_terms(terms: Array, present: Any, recent: Array) -> dict[str, list[str]]:
    old, new = (np.asarray(present[side].sum(axis=0)).ravel() for side in (~recent, recent))
    n, m = int((~recent).sum()), int(recent.sum())
    change = arcsine_change(old / n, n, new / m, m)
    common = np.maximum(old, new) >= MIN_PATIENTS
    order = [index for index in np.argsort(-np.abs(change), kind="stable")[:200] if common[index]]
    real = [index for index in order if p_beyond(change[index], 0, paired_size(n, m)) * common.sum() < 0.05]
    return {
        "rose": [str(terms[index]) for index in real if change[index] > 0][:_TERMS_NAMED],
        "fell": [str(terms[index]) for index in real if change[index] < 0][:_TERMS_NAMED],
    }
