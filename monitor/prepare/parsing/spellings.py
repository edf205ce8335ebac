"""Which spellings of a level a model tells apart, and the names under which it is given its levels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from detectors.core.patients import MIN_PATIENTS
from monitor.core.levels import as_spelt, level_key, shared_keys
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Codebook, common_levels
from monitor.prepare.scoring.base import Scorer

_TRIAL_ROWS = 10 * MIN_PATIENTS


def _scores_differ(scorer: Scorer, rows: Rows, name: str, spellings: list[str]) -> bool:
    rows = rows[rows.features[name].isin(spellings)].sample(_TRIAL_ROWS)
    first, *others = (
        scorer.score(replace(rows, features=rows.features | {name: pd.Categorical([spelling] * len(rows))}))[0]
        for spelling in spellings
    )
    return not all(np.allclose(first, other, equal_nan=True) for other in others)


def told_apart(scorer: Scorer, rows: Rows) -> dict[str, list[str]]:
    """For columns whose levels the model does not list: the keys whose common spellings get different scores."""
    apart = {}
    for name in scorer.categorical:
        if name not in scorer.levels:
            shared = shared_keys(common_levels(rows, name))
            apart[name] = [key for key, spellings in shared.items() if _scores_differ(scorer, rows, name, spellings)]
    return apart


def named_for(scorer: Scorer, codebook: Codebook, rows: Rows) -> Rows:
    """The rows with each level spelt as the model has it or, failing that, as the reference does."""
    names, apart = dict(codebook.levels), {}
    for name in scorer.categorical:
        known = scorer.levels.get(name, [])
        listed = {} if name in scorer.levels else as_spelt(rows.features[name])
        names[name] = listed | names.get(name, {}) | {level_key(level): level for level in known}
        apart[name] = frozenset([*shared_keys(known), *codebook.apart.get(name, [])])
    return replace(rows, apart=apart).named(names)
