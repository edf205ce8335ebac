"""Choose what the model predicts: the task, and the columns of its outcome and its scores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools, Floats
from detectors.core.segment import level_key
from monitor.core.errors import InputError
from monitor.jobs.starter import roles
from monitor.jobs.starter.columns import Column, words_in
from monitor.jobs.starter.tables import Export, Joined
from monitor.prepare.parsing.numbers import NumberStyle, read_numbers
from monitor.prepare.parsing.words import count_values, negative_among, read_yes_no

Entry = tuple[str, Any, str]
"""A key, its value or None to leave it out, and what it means."""

_HORIZONS = ("6h", "12h", "24h", "48h", "72h", "7d", "14d", "30d", "90d", "183d", "365d", "730d", "1826d", "3652d")
_FOLLOWED = {"follow", "followup", "followed", "fu", "futime", "censor", "censored", "contact", "seen"}
_NOT_AN_EVENT = {"birth", "dob", "discharge", "discharged", "left", "end", "last", *_FOLLOWED}
_OTHER_UNITS = {"hours", "weeks", "months", "years"}
_CENSORED = {"0", "censored", "alive", "none", "no", "lost"}
_ORDERS = (("low", "medium", "moderate", "high"), ("none", "mild", "moderate", "severe"), ("short", "medium", "long"))
_PREDICTED = {"pred", "predicted", "prediction", "expected", "estimated", "forecast", "yhat"}
_OBSERVED = {"actual", "observed", "true", "label", "target", "outcome"}
_MAX_CLASSES = 25
_DELAY = "the time until every outcome is known"
_HORIZON = "take it from the model's documentation, since a wrong one can hide miscalibration"
_LAG: Entry = ("label_delay", "30d", "the lag in recording, not the horizon")


@dataclass(frozen=True)
class Target:
    entries: list[Entry]
    used: list[str]
    """The columns that the entries name."""
    events: Floats
    """For each row, 1 if it has the event or the nearest thing to one, and NaN if that is unknown."""


def _scoring(score: Column, event_rate: float) -> list[Entry]:
    kind = roles.score_type(score)
    level = np.nanquantile(score.values, 1 - event_rate) if kind == "points" else event_rate
    return [
        ("score", score.name, "the model's output"),
        ("score_type", kind if kind in ("percent", "points") else None, "its scale"),
        (
            "threshold",
            None if kind == "flag" else float(f"{level:.2g}"),
            "set it to the lowest score that flags a patient",
        ),
    ]


def _delay(*names: str) -> Entry:
    return "label_delay", roles.delay_in(*names) or "30d", _DELAY


def _mean_risk(score: Column) -> float | None:
    scale = {"probability": 1, "percent": 100}.get(roles.score_type(score) or "")
    return float(np.nanmean(score.values)) / scale if scale else None


def _candidates(export: Export, key: str) -> list[Column]:
    return [export.columns[export.given[key]]] if key in export.given else list(export.columns.values())


def _lone_score(export: Export) -> Column | None:
    """The likeliest score, with no label to judge it by."""
    scores = [c for c in _candidates(export, "score") if roles.score_type(c)]
    scores = [c for c in scores if c.words & roles.SCORE or "score" in export.given]

    def likely(column: Column) -> tuple[bool, bool]:
        """Of two probabilities, that of class 0 is of no event."""
        return _mean_risk(column) is not None, words_in(column.name, digits=True)[-1:] != ["0"]

    return max(scores, key=likely, default=None)


def _every_tenth(export: Export) -> Floats:
    return np.asarray(np.arange(len(export.table)) % 10 == 0, float)


def _events(export: Export, outcome: roles.Outcome) -> Floats:
    label, unknown = outcome.column.name, outcome.settings.get("missing", [])
    named = [outcome.settings["positive"]] if "positive" in outcome.settings else []
    negative = negative_among(count_values(export.table, label), named, unknown)
    blank = 0.0 if "blank_label" in outcome.settings else np.nan
    return read_yes_no(export.table, label, named, negative, missing=unknown, blank=blank)


def _binary(export: Export, outcome: roles.Outcome, score: Column) -> Target:
    label, events = outcome.column.name, _events(export, outcome)
    entries = [
        ("label", label, "the outcome"),
        ("positive", outcome.settings.get("positive"), "the value that means the event happened"),
        ("missing", outcome.settings.get("missing") or None, "outcomes that are not known"),
        ("blank_label", outcome.settings.get("blank_label"), "an empty cell means no event"),
        _delay(label, score.name),
    ]
    return Target(entries + _scoring(score, float(np.nanmean(events))), [label, score.name], events)


def _hours(duration: str) -> float:
    try:
        return float(duration[:-1]) * {"m": 1 / 60, "h": 1, "d": 24, "w": 168}[duration[-1]]
    except (ValueError, KeyError, IndexError):
        raise InputError("--horizon must be a duration, such as 12h or 30d.") from None


def _incidence(hours: Floats, event: Bools, ended: Bools) -> Callable[[float], float]:
    """Aalen and Johansen's cumulative incidence by any hour. `ended` is by the event or a competing one."""
    order = np.argsort(hours)[: np.sum(~np.isnan(hours))]
    hazard = 1 / np.arange(len(order), 0, -1)
    steps = event[order] * hazard * np.cumprod(np.r_[1, 1 - ended[order] * hazard])[:-1]
    return lambda limit: float(steps[hours[order] <= limit].sum())


def _horizon(export: Export, score: Column, rate_within: Callable[[float], float]) -> str:
    """The one given or named, or else the usual one within which there are as many events as the score predicts."""
    outcomes = [
        name
        for name, column in export.columns.items()
        if column.words & roles.OUTCOME and not column.words & roles.EARLIER
    ]
    if named := export.given.get("horizon") or roles.delay_in(score.name, *outcomes):
        return named
    if not (risk := _mean_risk(score)):
        return "24h" if rate_within(24) > rate_within(720) / 10 else "30d"
    return min(_HORIZONS, key=lambda horizon: abs(np.log(max(rate_within(_hours(horizon)), 1e-9) / risk)))


def _timed(joined: Joined) -> Target | None:
    """An event that is recorded as a time, and is blank where it never came."""
    export, score = joined.export, _lone_score(joined.export)
    if score is None:
        return None
    made, best = export.times(joined.time), None
    for column in _candidates(export, "event_time"):
        if column.kind != "time" or column.name == joined.time:
            continue
        chosen = "event_time" in export.given
        if not chosen and column.words & _NOT_AN_EVENT:
            continue
        hours = (export.times(column.name) - made) / np.timedelta64(1, "h")
        if not chosen and not (np.isnan(hours).any() and (hours > 0).any()):
            continue
        later = np.where(hours <= 0, np.nan, hours > 0)
        named = bool(column.words & (roles.OUTCOME | score.words))
        area = roles.area(later[export.sampled], score.values)
        if (chosen or named or area > 0.5 + roles.RELATED) and (best is None or area + named > best[0]):
            best = area + named, column.name, hours
    if best is None:
        return None
    _, name, hours = best
    ends = (c.name for c in export.columns.values() if c.kind == "time" and c.words & _FOLLOWED)
    # A last contact that came before the prediction is an input.
    end = next((other for other in ends if other != name and np.mean(export.times(other) > made) > 0.5), None)
    last = (export.times(end) - made) / np.timedelta64(1, "h") if end else np.full(len(made), np.inf)
    happened = np.isfinite(hours)
    followed = np.where(happened, hours, np.where(np.isnan(last), np.inf, last))
    horizon = _horizon(export, score, _incidence(np.where(followed > 0, followed, np.nan), happened, happened))
    events = np.where(hours <= 0, np.nan, hours <= _hours(horizon))
    if not np.nansum(events):
        raise InputError(f"No '{name}' falls within {horizon} after a prediction. Check --event-time and --horizon.")
    survival = bool(end) and export.given.get("task", "survival" if _hours(horizon) > 720 else "") == "survival"
    entries = [
        ("task", "survival" if survival else None, "follow-up can end before the horizon"),
        ("event_time", name, "when the event happened; empty if it did not"),
        ("follow_up_end", end, "nothing is known after it"),
        ("horizon", horizon, _HORIZON),
        _LAG if survival else ("label_delay", f"{int(np.ceil(_hours(horizon) / 24)) + 1}d", _DELAY),
    ]
    return Target(entries + _scoring(score, float(np.nanmean(events))), [name, end or name, score.name], events)


def _followed(export: Export) -> Target | None:
    """Days of follow-up, and a status that says how it ended."""
    given, score = export.given, _lone_score(export)
    statuses = [
        column
        for column in _candidates(export, "label")
        if 1 < len(column.levels) <= 5
        and ("label" in given or (column.words and column.words <= {"status", "vital", *roles.OUTCOME}))
        and not roles.delay_in(column.name)
    ]
    status = max(statuses, key=lambda column: "status" in column.words, default=None)
    durations = [
        column.name
        for column in export.columns.values()
        if column.kind == "number"
        and not column.words & {*_OTHER_UNITS, "since", "visits"}
        and (column.words & {*_FOLLOWED, "survival"} or column.words in ({"days"}, {"time"}, {"time", "to", "event"}))
        and column is not score
    ]
    if not (score and _mean_risk(score) and status and durations):
        return None
    levels = {level_key(level): level for level in status.levels}
    others = [key for key in sorted(levels) if key not in _CENSORED]
    if "positive" in given:
        event = level_key(given["positive"])
    elif set(levels) == {"1", "2"}:  # As R's survival package codes it.
        event = "2"
    elif len(others) == 1 or "1" in others:
        event = others[0]
    else:
        raise InputError(f"Say which value of '{status.name}' is the event, with --positive.")
    if event not in levels:
        raise InputError(f"No row of '{status.name}' has the value that --positive gives.")
    competing = [levels[key] for key in others if key != event] if len(levels) > 2 else []
    days = read_numbers(export.table, durations[0], NumberStyle(durations[:1], given.get("decimal")))
    keys = export.keys(status.name)
    ended = keys.isin([event, *map(level_key, competing)]).to_numpy()
    horizon = _horizon(export, score, _incidence(days * 24, (keys == event).to_numpy(), ended))
    events = np.asarray((keys == event) & (days * 24 <= _hours(horizon)), float)
    entries = [
        ("task", "survival", "follow-up can end before the horizon"),
        ("duration", durations[0], "of follow-up, in days"),
        ("label", status.name, "how follow-up ended"),
        ("positive", None if event == "1" else levels[event], "the value that means the event happened"),
        ("competing", competing or None, "after these the event cannot happen; any other value is censored"),
        ("horizon", horizon, _HORIZON),
        _LAG,
    ]
    return Target(entries + _scoring(score, _mean_risk(score) or 0), [durations[0], status.name, score.name], events)


def _about(name: str) -> list[str]:
    """What a score is of: "stroke" for p_stroke and "2" for prob_2."""
    return [
        word for word in words_in(name, digits=True) if word not in roles.SCORE | _PREDICTED | _OBSERVED | {"class"}
    ]


def _probabilities(export: Export) -> list[Column]:
    return [column for column in export.columns.values() if roles.score_type(column) == "probability"]


def _in_order(levels: Iterable[str]) -> list[str] | None:
    """The levels from least to most, if their words have an order."""
    keys = {level.casefold(): level for level in levels}
    return next(([keys[word] for word in order if word in keys] for order in _ORDERS if set(keys) <= set(order)), None)


def _classes(export: Export) -> Target | None:
    """A probability for each class, or a predicted class."""
    probabilities = _probabilities(export)
    for label in _candidates(export, "label"):
        if not 2 < len(label.levels) <= _MAX_CLASSES or (label.words & _PREDICTED and "label" not in export.given):
            continue
        order = _in_order(label.levels)
        levels = order or sorted(label.levels, key=lambda level: (len(level) * label.numeric, level))
        scores = {
            level: column
            for level in levels
            for column in probabilities
            if (words := words_in(level, digits=True)) and words_in(column.name, digits=True)[-len(words) :] == words
        }
        total = np.sum([column.values for column in scores.values()], axis=0)
        guesses = [
            column
            for column in _candidates(export, "score")
            if column is not label
            and (column.words & _PREDICTED or "score" in export.given)
            and len(column.levels) > 2
            and set(map(level_key, column.levels)) <= set(map(level_key, levels))
        ]
        entries: list[Entry]
        if len(scores) == len(levels) and abs(np.nanmedian(total) - 1) < 0.02 and "score" not in export.given:
            used = [column.name for column in scores.values()]
            entries = [("score", dict(zip(scores, used, strict=True)), "each class's probability")]
        elif guesses:
            used = [guesses[0].name]
            entries = [("score", used[0], "the predicted class"), ("classes", levels, "in order")]
        else:
            continue
        task = export.given.get("task") or ("ordinal" if order else "multiclass")
        keys = export.keys(label.name)
        events = np.where(keys.isna(), np.nan, keys != keys.mode()[0])
        head = [("task", task, "ordinal if the classes have an order"), ("label", label.name, "the outcome")]
        return Target([*head, _delay(label.name), *entries], [label.name, *used], events)
    return None


def _labels(export: Export) -> Target | None:
    """Several outcomes of yes or no, each with a probability that is named after it."""
    pairs = {
        label.name: (outcome, score.name)
        for label in export.columns.values()
        if len(label.levels) == 2 and (outcome := roles.as_outcome(label, None)) and not outcome.settings
        for score in _probabilities(export)
        if _about(score.name) == _about(label.name) != [] and not label.words & (roles.SCORE | _PREDICTED)
    }
    if len(pairs) < 2:
        return None
    scores = {name: score for name, (_, score) in pairs.items()}
    entries = [
        ("task", "multilabel", "each outcome has a score of its own"),
        ("label", {name: name for name in pairs}, "the outcomes"),
        _delay(*pairs),
        ("score", scores, "their probabilities"),
    ]
    events = np.max([_events(export, outcome) for outcome, _ in pairs.values()], axis=0)
    return Target(entries, [*pairs, *scores.values()], events)


def _quantity(export: Export) -> Target | None:
    """A prediction in the units of the column that it is named after."""

    def is_pair(label: Column, score: Column) -> bool:
        alike = _about(label.name) == _about(score.name) or label.words & _OBSERVED or "label" in export.given
        predicts = score.words & _PREDICTED or "score" in export.given or export.given.get("task") == "regression"
        risk = roles.score_type(score) == "probability" and roles.score_type(label) != "probability"
        return label is not score and bool(alike and predicts) and not risk

    def numbers(key: str) -> list[Column]:
        return [column for column in _candidates(export, key) if column.numeric and len(column.levels) > 5]

    pairs = [(label, score) for label in numbers("label") for score in numbers("score") if is_pair(label, score)]
    if not pairs:
        return None
    label, score = max(pairs, key=lambda pair: pd.Series(pair[0].values).corr(pd.Series(pair[1].values)))
    entries = [
        ("task", "regression", "the outcome is a quantity"),
        ("label", label.name, "the outcome"),
        _delay(label.name),
        ("score", score.name, "the model's output"),
    ]
    return Target(entries, [label.name, score.name], _every_tenth(export))


def _unlabelled(export: Export) -> Target | None:
    """Scores whose outcomes are to come from a review of charts."""
    if (score := _lone_score(export)) is None:
        return None
    columns, scoring = export.columns.values(), _scoring(score, _mean_risk(score) or 0.1)
    outcomes = [c for c in _candidates(export, "label") if c.words & roles.OUTCOME or "label" in export.given]
    if any(column.levels for column in outcomes if column.kind != "time" and column is not score):
        return None  # There is an outcome, and the trouble is to read it.
    label = next((column.name for column in outcomes if not column.levels), "outcome")
    ids = [c for c in columns if c.kind == "identifier" and c.is_key and export.keys(c.name).is_unique]
    if not ids:
        raise InputError(
            "No outcome was found. Name it with --label or --event-time, or pass the file that holds it too. To get "
            "outcomes by reviewing charts, add a column that identifies each row."
        )
    row = min(ids, key=lambda column: column.names_patient).name
    entries = [
        ("id", row, "one for each row"),
        ("label", label, "NO OUTCOME WAS FOUND, so it is to come from reviews of charts"),
        ("reviews", "reviews/*.csv", "the worksheets of driftrounds review, once filled in"),
        _delay(score.name),
    ]
    return Target(entries + scoring, [row, label, score.name], _every_tenth(export))


_BY_TASK = {"multiclass": _classes, "ordinal": _classes, "multilabel": _labels, "regression": _quantity}


def choose_target(joined: Joined) -> Target:
    export, given = joined.export, joined.export.given
    if (task := given.get("task")) == "survival":
        target = (None if "event_time" in given else _followed(export)) or _timed(joined)
        if target and target.entries[0][1] == task:
            return target
        raise InputError(
            "A survival task needs a risk, and columns named like follow_up_days and status, or else an event's time "
            "and one named like follow_up_end. Start from docs/guides/tasks.md."
        )
    if task not in (None, "binary"):
        if task not in _BY_TASK:
            raise InputError(f"--task must be binary, survival, {', '.join(_BY_TASK)}.")
        if target := _BY_TASK[task](export):
            return target
        raise InputError(
            f"No columns fit the task {task}. Name them with --label and --score, or see docs/guides/tasks.md."
        )
    if "event_time" in given:
        if target := _timed(joined):
            return target
        raise InputError("--event-time needs a column of times, and a score. Name the score with --score.")
    named = bool({"label", "score"} & set(given))
    if not task and (target := _classes(export) or (None if named else _labels(export))):
        return target
    # A label that names its horizon, such as died_5y, is what the score was made for.
    dated = any(len(column.levels) == 2 and roles.delay_in(column.name) for column in _candidates(export, "label"))
    if not (task or dated) and (target := _followed(export)):
        return target
    try:
        outcome, score = roles.choose_pair(export.columns, given)
    except InputError:
        timed = None if "label" in given else _timed(joined)
        if target := (None if task else _quantity(export)) or timed or _unlabelled(export):
            return target
        raise
    # A column such as sex can go with the score too, so a pair that no name vouches for gives way.
    if "label" not in given:
        vouched = bool(outcome.column.words & roles.OUTCOME)
        quantity = None if task or (vouched and _mean_risk(score)) else _quantity(export)
        if target := quantity or (None if vouched else _timed(joined)):
            return target
    return _binary(export, outcome, score)
