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

from copy import copy
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from detectors.core.arrays import Array, Bools, Floats, Ints, Sample, ascending, at_least, tied_ranks
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.discrimination import auroc
from detectors.core.finding import Check
from detectors.core.patients import Patients, paired_size
from detectors.core.shares import arcsine_change, p_beyond
from detectors.data.base import rows_gone, too_few
from detectors.data.distribution import Distribution
from detectors.data.numeric import MARGIN_KS, NumericDrift, ks_p
from detectors.data.seasons import Calendar, Seasons

# Wording always varies: on real narratives, two healthy neighbouring years can be told apart at AUROC 0.73.
MARGIN_AUROC = 0.8
MATERIAL_AUROC = 0.85
# A few new words are normal, so their mean share must rise by a twentieth of all words.
MATERIAL_NOVELTY = 0.05
# Enough to know that AUROC to 0.01.
MAX_DOCUMENTS = 2000
_MIN_FOR_CLASSIFIER = 40
# Letters only: a token with digits may be a date or a record number.
_WORD = r"(?u)\b[^\W\d_]{2,30}\b"
_TERMS_NAMED = 8
# Each ending, and what it may have replaced.
_ENDINGS = (
    ("", ""),
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("ied", "y"),
    ("d", ""),
    ("ed", ""),
    ("ing", ""),
    ("ing", "e"),
    ("ly", ""),
)


@cache
def _words() -> frozenset[str]:
    return frozenset(resources.files(__package__).joinpath("common_words.txt").read_text(encoding="utf-8").split())


def is_common(term: str) -> bool:
    """Whether a term is an everyday English or clinical word, or a regular form of one. Such words name nobody.

    >>> [is_common(term) for term in ("nodules", "advised", "okafor")]
    [True, True, False]
    """
    return any(term.removesuffix(ending) + stem in _words() for ending, stem in _ENDINGS if term.endswith(ending))


@dataclass(frozen=True)
class _Bag:
    """A sorted vocabulary, and a sparse matrix of which document holds which term."""

    terms: Array
    present: Any

    @classmethod
    def of(cls, documents: Array) -> "_Bag":
        from sklearn.feature_extraction.text import CountVectorizer  # Slow to import, and most models have no text.

        vectorizer = CountVectorizer(binary=True, token_pattern=_WORD, dtype=np.float64)
        # The extra document keeps the vocabulary from being empty when no note holds a word.
        present = vectorizer.fit_transform([*documents, "none"])[:-1]
        return cls(vectorizer.get_feature_names_out(), present)

    @property
    def counts(self) -> Ints:
        """The documents that hold each term."""
        return np.asarray(self.present.sum(axis=0)).ravel().astype(int)

    def stacked_on(self, other: "_Bag") -> Any:
        """The matrix of these documents and then the other's, over both vocabularies."""
        from scipy import sparse

        terms, parts = pd.Index(self.terms).union(other.terms), []
        for bag in (self, other):
            matrix, columns = bag.present, terms.get_indexer(bag.terms)
            parts.append(
                sparse.csr_matrix((matrix.data, columns[matrix.indices], matrix.indptr), (matrix.shape[0], len(terms)))
            )
        return sparse.vstack(parts, "csr")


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

    def may_name(self, terms: Array) -> Bools:
        """Which terms are safe to show. Without identifiers, any number of documents may be of one patient."""
        return np.array([self.patients.identified or is_common(term) for term in terms], bool)


@dataclass(init=False, eq=False)
class TextDrift:
    """Tests of a text column. The classifier and the test of unseen words need the reference's own documents."""

    subject: str
    length: NumericDrift
    documents: int
    """How many documents were counted, one a patient."""
    terms: list[str]
    """The words of 11 patients or more; without identifiers, only common ones."""
    counts: Ints
    """The documents that hold each term; all of them, if fewer than 11 lack it."""
    sample: Sample = None
    """The words of each of those documents."""

    def __init__(self, reference: Any, patients: Any = None, *, subject: str = "text") -> None:
        corpus = _Corpus.of(reference, patients)
        self.subject, self.sample = subject, _Bag.of(corpus.documents)
        self.length = NumericDrift(corpus.lengths, corpus.patients, subject=subject, kind="text")
        self.documents = min(self.length.reference.patients.count, MAX_DOCUMENTS)
        terms, counts = self.sample.terms, self.sample.counts
        common = (counts >= MIN_PATIENTS) & corpus.may_name(terms)
        self.terms = terms[common].tolist()
        self.counts = np.where(self.documents - counts < MIN_PATIENTS, self.documents, counts)[common]

    def with_rows(self, reference: Any, patients: Any = None) -> Self:
        """A copy that holds the documents again. Pass what the detector was fitted on."""
        restored = copy(self)
        restored.sample = _Bag.of(_Corpus.of(reference, patients).documents)
        return restored

    @staticmethod
    def seasons(reference: Any, calendar: Calendar, patients: Patients) -> Seasons:
        """The ordinary variation of the texts' length."""
        lengths = pd.Series(reference, dtype="str").str.len().to_numpy(float, na_value=0)
        return Seasons.of_numbers(np.where(lengths > 0, lengths, np.nan), calendar, patients)

    def _term_shares(self, corpus: _Corpus, bag: _Bag) -> tuple[Array, Floats, Floats]:
        """The common terms of either period, the nearest shares that the reference may have had, and the window's."""
        now = dict(zip(bag.terms.tolist(), bag.counts.tolist(), strict=True))
        then = dict(zip(self.terms, self.counts.tolist(), strict=True))
        frequent = np.array([term for term, count in now.items() if enough(count)], object)
        names = sorted({*then, *frequent[corpus.may_name(frequent)]})
        old, new = (np.array([side.get(name, 0) for name in names], float) for side in (then, now))
        low = np.where(old == self.documents, old - (MIN_PATIENTS - 1), old)
        high = np.where(old == 0, MIN_PATIENTS - 1, old)
        shares = new / len(corpus.documents)
        return np.array(names, object), np.clip(shares, low / self.documents, high / self.documents), shares

    def check(self, window: Any, patients: Any = None, *, allowance: float = 0.0) -> Check:
        """The strongest of the tests, with Bonferroni's correction. `allowance` is a KS distance."""
        after = _Corpus.of(window, patients)
        if refusal := too_few("text", self.subject, self.length.reference.patients, after.patients):
            return refusal
        length = self.length.check(after.lengths, after.patients, allowance=allowance)
        if length.p is None:
            return length
        tests = [(length.material, length.p)]
        sentences = [f"Length in characters: {length.message[0].lower()}{length.message[1:]}"]
        details: dict[str, Any] = {"histogram": length.details["histogram"], "length_ks": length.effect}
        p_change, separation = length.p_change, None
        n, m = self.documents, len(after.documents)
        if min(n, m) >= _MIN_FOR_CLASSIFIER:
            names, old, new = self._term_shares(after, bag := _Bag.of(after.documents))
            if self.sample is None:
                tests.append(_best_single_term(old, new, paired_size(n, m), allowance))
                p_change = min(p_change, tests[-1][1])
            elif (present := self.sample.stacked_on(bag)).nnz:
                recent = np.arange(present.shape[0]) >= self.sample.present.shape[0]
                separation, standard_error = _separability(present, recent)
                novelty, p_novelty = _novelty(present, recent)
                p_separation = float(ndtr((MARGIN_AUROC + allowance / 2 - separation) / standard_error))
                tests += [(bool(at_least(separation, MATERIAL_AUROC + allowance / 2)), p_separation), p_novelty]
                p_change = min(p_change, float(ndtr((0.5 + allowance / 2 - separation) / standard_error)))
                details |= {"classifier_auroc": separation, "unseen_words": novelty}
                sentences.append(f"A classifier tells the periods apart at AUROC {separation:.2f}.")
                sentences.append(
                    f"Words unseen in the reference: {novelty[1]:.0%}, against {novelty[0]:.0%} within it."
                )
            details |= _moved_terms(names, old, n, new, m)
            for key, heading in (("rose", "More"), ("fell", "Less")):
                if details[key]:
                    sentences.append(f"{heading} common: {', '.join(details[key])}.")
        material, p = min(tests, key=lambda test: (not test[0], test[1]))
        if self.sample is None and not material and min(n, m) >= _MIN_FOR_CLASSIFIER:
            return rows_gone("text", self.subject, " ".join(sentences))
        return Check(
            "text",
            self.subject,
            " ".join(sentences),
            p=min(1.0, len(tests) * p),
            p_change=min(1.0, 2 * p_change),
            material=material,
            effect=separation,
            threshold=MATERIAL_AUROC,
            details=details,
        )


def _best_single_term(old: Floats, new: Floats, size: float, allowance: float) -> tuple[bool, float]:
    """Whether one term alone tells the periods apart, which bounds a classifier's AUROC from below; and its p-value."""
    gap = float(np.abs(new - old).max(initial=0.0)) - allowance
    return bool(at_least(0.5 + gap / 2, MATERIAL_AUROC)), min(
        1.0, max(len(old), 1) * ks_p(gap, 2 * MARGIN_AUROC - 1, size)
    )


def _separability(present: Any, recent: Array) -> tuple[float, float]:
    """AUROC on a half that the classifier did not see, and its standard error."""
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.linear_model import LogisticRegression

    features = TfidfTransformer().fit_transform(present)
    held_out = np.arange(len(recent)) % 2 == 1
    model = LogisticRegression(solver="liblinear", class_weight="balanced", random_state=0)
    scores = model.fit(features[~held_out], recent[~held_out]).decision_function(features[held_out])
    ranks = tied_ranks(scores)
    value, influence = auroc(recent[held_out].astype(float), ranks, np.ones(len(ranks)))
    smaller = min(recent[held_out].sum(), (~recent[held_out]).sum())
    # At the margin the variance is near this, however small it looks after a lucky split.
    return value, float(np.sqrt(max(influence @ influence, 0.05 / smaller)))


def _novelty(present: Any, recent: Array) -> tuple[list[float], tuple[bool, float]]:
    """Each document's share of words that half of the reference lacks: the other half against the window."""
    dictionary = ~recent & (np.arange(len(recent)) % 2 == 0)
    unseen = np.asarray(present[dictionary].sum(axis=0)).ravel() == 0
    shares = (present @ unseen) / np.maximum(np.asarray(present.sum(axis=1)).ravel(), 1)
    old, new = shares[~recent & ~dictionary], shares[recent]
    distance = float(np.abs(Distribution(old).up_to(shares) - Distribution(new).up_to(shares)).max())
    material = bool(at_least(new.mean() - old.mean(), MATERIAL_NOVELTY))
    p = ks_p(distance, MARGIN_KS, paired_size(len(old), len(new)))
    return [round(float(side.mean()), 4) for side in (old, new)], (material, p)


def _moved_terms(terms: Array, old: Floats, n: int, new: Floats, m: int) -> dict[str, list[str]]:
    """The terms whose share of the documents clearly rose or fell, largest change first."""
    change = arcsine_change(old, n, new, m)
    order = ascending(-np.abs(change))[:200]
    real = [index for index in order if p_beyond(change[index], 0, paired_size(n, m)) * len(terms) < 0.05]
    return {
        "rose": [str(terms[index]) for index in real if change[index] > 0][:_TERMS_NAMED],
        "fell": [str(terms[index]) for index in real if change[index] < 0][:_TERMS_NAMED],
    }
