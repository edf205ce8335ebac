"""Segments: typed sets of rows. They become text only on output, and that text is never parsed.

>>> site, women = Level("site", "A & B"), Level("sex", "F")
>>> str(Segment((site, women)))
'site=A & B & sex=F'
>>> women == Level("sex", "f")
True
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

LevelKind = Literal["named", "missing", "other"]
# Single letters and digits are often levels of their own: F for female, N for none, stage 1.
_SYNONYMS = {"true": "yes", "false": "no"}


def without_decimals(text: str) -> str:
    """The text of a whole number, which a column with gaps often has as 1.0, or from NumPy as 1.0e+00."""
    return re.sub(r"^(-?\d+)([.,]0+)?([eE]\+00)?$", r"\1", text)


@lru_cache(maxsize=2**16)
def level_key(text: str) -> str:
    """The form that all spellings of one level share."""
    key = " ".join(without_decimals(unicodedata.normalize("NFKC", text)).casefold().split())
    return _SYNONYMS.get(key, key)


@dataclass(frozen=True, eq=False)
class Level:
    """One level of one column, however it is spelt; or the rows with no level; or the remainder of the column."""

    column: str
    name: str
    kind: LevelKind = "named"

    @classmethod
    def missing(cls, column: str) -> "Level":
        return cls(column, "(missing)", "missing")

    @classmethod
    def other(cls, column: str) -> "Level":
        return cls(column, "(other)", "other")

    @property
    def _identity(self) -> tuple[str, str, str]:
        return self.column, level_key(self.name), self.kind

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Level) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __str__(self) -> str:
        return f"{self.column}={self.name}"


@dataclass(frozen=True)
class Segment:
    """The rows that have all of some levels: none for everybody, one for a site or a subgroup, two for a pair."""

    levels: tuple[Level, ...] = ()

    @classmethod
    def of(cls, *levels: Level) -> "Segment":
        return cls(levels)

    @property
    def column(self) -> str | None:
        """The column of a site or a subgroup. None for everybody, and for a pair."""
        return self.levels[0].column if len(self.levels) == 1 else None

    @property
    def is_pair(self) -> bool:
        return len(self.levels) == 2

    def __str__(self) -> str:
        return " & ".join(map(str, self.levels))


EVERYBODY = Segment()
