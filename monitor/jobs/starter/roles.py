"""Choose the time, the label and the score, and find the columns that give the outcome away."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats
from detectors.core.discrimination import auroc
from detectors.core.segment import level_key
from monitor.core.errors import InputError, suggestion
from monitor.jobs.starter.columns import Column
from monitor.prepare.parsing.words import is_yes_or_no
from monitor.sources.table import header_key

OUTCOME = {
    *("label", "outcome", "target", "truth", "actual", "observed", "event", "died", "dead", "death", "deceased"),
    *("expired", "mortality", "readmit", "readmitted", "readmission", "septic", "survived", "alive"),
}
# The outcome of some models, and an input of others.
_OUTCOME_OR_INPUT = {*OUTCOME, "admitted", "hospitalised", "hospitalized", "transferred", "intubated"}
_AFTERWARDS = {"discharge", "discharged", "disposition", "los", "final"}
SCORE = {
    *("score", "risk", "prob", "probs", "proba", "probability", "probabilities", "pred", "predicted", "prediction"),
    *("p", "yhat"),
}
_FLAG = {"pred", "predicted", "prediction", "flag", "flagged", "alert", "model", "yhat"}
EARLIER = {"prior", "previous", "prev", "history", "past"}
_PREDICTED_AT = {"scored", "score", "prediction", "predicted", "admit", "admitted", "admission", "visit", "encounter"}
_NOT_PREDICTED_AT = {"birth", "dob", "birthdate", *OUTCOME, *_AFTERWARDS}
SUBGROUPS = {"sex", "gender", "race", "ethnicity", "language", "insurance", "payer"}
# No honest input ranks a clinical outcome this well alone.
_LEAKING_AUROC = 0.95
_ENOUGH = 30
# Short of 1, since rounded scores tie at the threshold.
_SEPARATED = 0.999
# An outcome that no name gives away must be ranked by the score at least this far from chance.
RELATED = 0.08


@dataclass(frozen=True)
class Outcome:
    column: Column
    events: Floats
    settings: dict[str, Any]


def resolve(name: str, columns: Mapping[str, Column]) -> str:
    """The export's own spelling of a name that the user gave."""
    names = {header_key(column): column for column in columns}
    if header_key(name) not in names:
        raise InputError(f"There is no column '{name}'.{suggestion(name, names.values())}")
    return names[header_key(name)]


def choose_time(columns: Sequence[Column]) -> Column:
    def likely(column: Column) -> tuple[bool, ...]:
        words = column.words
        return not words & _NOT_PREDICTED_AT, not np.isnan(column.values).any(), bool(words & _PREDICTED_AT)

    if not (times := [column for column in columns if column.kind == "time"]):
        raise InputError("No column holds dates. Name it with --time, and its form with --time-format.")
    return max(times, key=likely)


def as_outcome(column: Column, positive: str | None) -> Outcome | None:
    """None unless it has two values, or one and blanks. Beside yes and no, words such as "pending" are unknown."""
    if len(column.levels) > 5:
        return None
    plain = [index for index, level in enumerate(column.levels) if is_yes_or_no([level])]
    if len(plain) == 2 and len(column.levels) > 2 and not column.numeric:
        values = np.select([column.values == index for index in plain], [0.0, 1.0], np.nan)
        outcome = as_outcome(replace(column, values=values, levels=[column.levels[index] for index in plain]), positive)
        unknown = [level for index, level in enumerate(column.levels) if index not in plain]
        return outcome and Outcome(column, outcome.events, outcome.settings | {"missing": unknown})
    keys, known = [level_key(level) for level in column.levels], np.isfinite(column.values)
    if len(keys) not in (1, 2) or (len(keys) == 1 and known.all()):
        return None
    numbers = list(pd.unique(column.values[known])) if column.numeric else [0, 1]
    wanted = {level_key(positive)} if positive else {"1", "yes", "y", "t"} if is_yes_or_no(keys) else set()
    if len(keys) == 1 and not wanted & set(keys):
        return None
    rarer = int(np.sum(column.values == numbers[-1]) < known.sum() / 2)
    event = next((index for index, key in enumerate(keys) if key in wanted), None if positive else rarer)
    if event is None:
        return None
    settings = {} if is_yes_or_no(keys) and not positive else {"positive": column.levels[event]}
    events = np.where(known | (len(keys) == 1), column.values == numbers[event], np.nan)
    return Outcome(column, events, settings | ({"blank_label": "negative"} if len(keys) == 1 else {}))


def score_type(column: Column) -> str | None:
    """None if it cannot be a score."""
    if len(column.levels) == 2 and (is_yes_or_no(column.levels) or not column.numeric):
        return "flag"
    if not column.numeric or len(column.levels) < 3:
        return None
    low, high = np.nanmin(column.values), np.nanmax(column.values)
    if low >= 0 and high <= 1:
        return "probability"
    said = "%" in column.name or column.words & {"pct", "percent"}
    implied = column.words & SCORE - {"score"} and np.nansum(column.values % 1)
    return "percent" if low >= 0 and high <= 100 and (said or implied) else "points"


def area(events: Floats, values: Floats) -> float:
    known = np.isfinite(events + values)
    if not 0 < events[known].sum() < known.sum():
        return 0.5
    return auroc(events[known], np.unique(values[known], return_inverse=True)[1], np.ones(known.sum()))[0]


def _is_cut_from(events: Floats, score: Column) -> bool:
    """Whether a threshold on the score gives these events, as it does the model's own prediction."""
    many = min(np.sum(events == 0), np.sum(events == 1)) >= _ENOUGH
    return bool(many and score.numeric and abs(area(events, score.values) - 0.5) > _SEPARATED - 0.5)


def is_output(column: Column, columns: Iterable[Column]) -> bool:
    """Whether it is a flag that was cut from one of the columns that are named as scores."""
    flag = as_outcome(column, None) if column.words & _FLAG else None
    return bool(flag and any(_is_cut_from(flag.events, score) for score in columns if other_score(score)))


def _flag_word(outcome: Outcome, score: Column) -> str | None:
    """A prediction may be in the outcome's own words."""
    return None if is_yes_or_no(score.levels) else str(outcome.settings.get("positive"))


def _plausible(outcome: Outcome, score: Column, *, named: bool) -> bool:
    if score_type(score) == "flag":
        flag = as_outcome(score, _flag_word(outcome, score))
        values = flag.events if flag else None
    else:
        values = score.values
    if outcome.column is score or values is None:
        return False
    if not named and _is_cut_from(outcome.events, score):
        return False
    return named or bool(outcome.column.words & _OUTCOME_OR_INPUT) or abs(area(outcome.events, values) - 0.5) > RELATED


def _fit(outcome: Outcome, score: Column) -> float:
    """Names count, and so does a score that ranks this outcome and predicts about as many events as there are."""
    kind, words = score_type(score), outcome.column.words
    values = flag.events if kind == "flag" and (flag := as_outcome(score, _flag_word(outcome, score))) else score.values
    named = bool(words & _OUTCOME_OR_INPUT) - bool(words & (_FLAG | SUBGROUPS | EARLIER))
    named += bool(score.words & (SCORE | _FLAG))
    total = named + 4 * (area(outcome.events, values) - 0.5)
    if kind in ("probability", "percent"):
        ratio = np.nanmean(values) / (100 if kind == "percent" else 1) / max(float(np.nanmean(outcome.events)), 1e-9)
        total += 2 - min(abs(np.log(max(ratio, 1e-9))), 1.0)
    return float(total)


def choose_pair(columns: Mapping[str, Column], given: Mapping[str, str]) -> tuple[Outcome, Column]:
    labels = [column for column in columns.values() if not is_output(column, columns.values())]
    labels = [columns[given["label"]]] if "label" in given else labels
    if not (outcomes := list(filter(None, (as_outcome(column, given.get("positive")) for column in labels)))):
        raise InputError(
            "No outcome with two values was found. Name it with --label, and its event with --positive. For classes, "
            "several labels or a quantity, add --task."
        )
    wanted = {"probability": None, "percent": None, "points": SCORE, "flag": _FLAG}
    scores = [
        column
        for column in columns.values()
        if (kind := score_type(column))
        and (
            column.name == given["score"]
            if "score" in given
            else not wanted[kind] or column.words & (wanted[kind] or set())
        )
    ]
    pairs = [
        (outcome, score)
        for outcome in outcomes
        for score in scores
        if _plausible(outcome, score, named="label" in given)
    ]
    if scores and not pairs:
        raise InputError(
            "No outcome with two values goes with the score. Name it with --label, and its event with --positive."
        )
    if not pairs:
        named = [c for c in columns.values() if c.doubt and (c.name == given.get("score") or c.words & SCORE)]
        raise (named and named[0].doubt) or InputError(
            "No column looks like a model's score. Name it with --score. To have a model file scored instead, start "
            "from docs/reference/configuration.md."
        )
    return max(pairs, key=lambda pair: _fit(*pair))


def leak(column: Column, events: Floats) -> str | None:
    """Why the column may be known only once the outcome is."""
    if column.words & (OUTCOME | _AFTERWARDS) and not column.words & EARLIER:
        return "its name suggests an outcome"
    gaps = np.isnan(column.values)
    areas = [area(events, gaps.astype(float))]
    if column.kind == "number":
        areas.append(area(events, column.values))
    elif column.kind == "levels":
        groups = pd.Series(events).groupby(np.nan_to_num(column.values, nan=-np.inf))
        rates, sizes = groups.transform("mean").to_numpy(), groups.transform("count").to_numpy()
        areas.append(area(events, np.where(sizes >= _ENOUGH, rates, np.nanmean(events))))
        if ((rates > 0.99) & (sizes >= _ENOUGH)).any() and np.nanmean(events) < 0.7:
            areas.append(1.0)
        # Such as "alive at last contact". Sex can rule an outcome out too, but is known beforehand.
        if ((rates == 0) & (sizes * np.nanmean(events) >= _ENOUGH)).any() and not column.words & SUBGROUPS:
            areas.append(1.0)
    return "it gives the outcome away" if max(abs(area - 0.5) for area in areas) > _LEAKING_AUROC - 0.5 else None


def other_score(column: Column) -> bool:
    return score_type(column) == "probability" and bool(column.words & SCORE)


def delay_in(*names: str) -> str | None:
    """A horizon in a name, such as died_30d."""
    for name in names:
        if match := re.search(r"(?<![a-z\d])(\d{1,3})[_ ]?(h|d|w|m|y)[a-z]*(?![a-z\d])", name.lower()):
            count, unit = int(match[1]), match[2]
            return f"{round(count * {'m': 30.5, 'y': 366}[unit])}d" if unit in "my" else f"{count}{unit}"
    return None
