"""Everyday English and clinical words. They name nobody, so they may be shown even if few patients lie behind them."""

from functools import cache
from importlib import resources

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
    """Whether a term is a listed word, or a regular form of one.

    >>> [is_common(term) for term in ("nodules", "advised", "okafor")]
    [True, True, False]
    """
    return any(term.removesuffix(ending) + stem in _words() for ending, stem in _ENDINGS if term.endswith(ending))
