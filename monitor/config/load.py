"""Read the TOML file, and turn each mistake into its key and the likely fix."""

import hashlib
import re
import tomllib
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, Field, ValidationError

from monitor.config.card import CardSection, CardSettings, overridden
from monitor.config.checks import CheckSettings
from monitor.config.inputs import InputSettings
from monitor.config.outcome import OutcomeSettings
from monitor.config.schedule import PeriodSettings, ScheduleSettings
from monitor.config.scoring import Era, ScoringSettings
from monitor.config.service import ServiceSettings, StoreSettings
from monitor.config.source import SourceSettings
from monitor.config.values import Section
from monitor.config.version import Version
from monitor.core.decoding import read_text
from monitor.core.errors import InputError, suggestion
from monitor.core.secrets import optional_secret
from monitor.core.version import __version__

_SECTIONS: dict[str, type[Section]] = {
    "source": SourceSettings,
    "outcome": OutcomeSettings,
    "scoring": ScoringSettings,
    "inputs": InputSettings,
    "periods": PeriodSettings,
    "checks": CheckSettings,
    "schedule": ScheduleSettings,
    "card": CardSection,
}
_INTERNAL = {"folder", "since", "eras"}
KEYS = {key for section in _SECTIONS.values() for key in section.model_fields} - _INTERNAL
_MAY_BE_EMPTY = {"positive", "negative", "missing"}
_SAME_IN_EVERY_VERSION = {"task", *ScheduleSettings.model_fields}
# A version that names its model anew drops what belonged to the old one.
_OF_THE_MODEL = {"score", "score_type", "artifact", "artifact_sha256", "function", "inputs", "output", "recalibration"}
_EXAMPLES = {
    "source": 'source = "exports/*.csv"',
    "time": 'time = "admitted_at"',
    "reference": "reference = { start = 2022-01-01, end = 2022-12-31 }",
    "window": 'window = "quarter"',
    "label_delay": 'label_delay = "30d", the time until every outcome is known, or "0d"',
}
_BRANCH = r"str|float|constrained-float|Query|Table|.*\[.*\]"
Parsed = TypeVar("Parsed", bound=BaseModel)


class _File(Section):
    store: StoreSettings = StoreSettings()
    service: ServiceSettings = ServiceSettings()
    models: dict[str, dict[str, Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    name: str
    versions: tuple[Version, ...]
    schedule: ScheduleSettings
    cards: tuple[CardSettings, ...]
    """One for each version. They are in no digest, so editing one audits nothing again."""

    @property
    def digest(self) -> str:
        """A hash of every setting but the card, to notice any edit."""
        settings = [
            version.model_dump_json(exclude={"source": {"folder"}, "scoring": {"folder"}}) for version in self.versions
        ]
        # It counts only where it is set, so that a configuration without it keeps its hash.
        settings += [] if self.schedule.row_delay is None else [str(self.schedule.row_delay)]
        return hashlib.sha256(repr([__version__, settings, self.schedule]).encode()).hexdigest()

    def in_use(self, today: date) -> list[tuple[Version, date | None]]:
        """The versions so far, each with the day on which the next took over."""
        versions = [version for version in self.versions if (version.periods.since or today) <= today]
        return list(zip(versions, [*(version.periods.since for version in versions[1:]), None], strict=True))

    def version_on(self, day: date) -> Version:
        return self.in_use(day)[-1][0]

    def card_on(self, day: date) -> CardSettings:
        return self.cards[self.version_on(day).number - 1]


@dataclass(frozen=True)
class Config:
    path: Path
    store_url: str
    service: ServiceSettings
    models: dict[str, Model]

    @property
    def folder(self) -> Path:
        return self.path.parent

    def served_at(self, address: str) -> "Config":
        """Links in alerts point here, unless the user has named a public URL."""
        if "public_url" in self.service.model_fields_set:
            return self
        return replace(self, service=self.service.model_copy(update={"public_url": address}))

    def model(self, name: str) -> Model:
        if name not in self.models:
            known = ", ".join(self.models)
            raise InputError(f"There is no model '{name}'.{suggestion(name, self.models)} The models are: {known}.")
        return self.models[name]


def _keys_at(schema: type[BaseModel], location: tuple[int | str, ...]) -> set[str]:
    """The keys that the table at this location may hold."""

    def tables(annotation: Any) -> list[type[BaseModel]]:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return [annotation]
        return [table for argument in get_args(annotation) for table in tables(argument)]

    for part in location:
        if part in schema.model_fields and (inner := tables(schema.model_fields[str(part)].annotation)):
            schema = inner[0]
    return set(schema.model_fields) - _INTERNAL


def _explain(schema: type[BaseModel], prefix: str, error: ValidationError) -> str:
    problems: dict[str, str] = {}
    found = error.errors(include_url=False)
    in_catalog = any(isinstance(problem["input"], dict) and "table" in problem["input"] for problem in found)
    for problem in found:
        location = problem["loc"]
        # pydantic names each branch of a union, and reports on all of them.
        parts = [part for part in location if not re.fullmatch(_BRANCH, str(part))]
        wrong_kind = problem["type"].endswith("_type") and isinstance(problem["input"], dict)
        if (len(parts) < len(location) and wrong_kind) or ("Query" if in_catalog else "Table") in location:
            continue
        key = prefix + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
        if problem["type"] == "extra_forbidden":
            text = f"is not a known key.{suggestion(str(location[-1]), _keys_at(schema, location[:-1]))}"
        elif problem["type"] == "missing":
            text = "is missing." + (
                f" Add, for example, {_EXAMPLES[str(parts[-1])]}." if parts[-1] in _EXAMPLES else ""
            )
        elif problem["type"] == "list_type":
            text = 'must be a list, such as ["a", "b"].'
        elif problem["type"] == "model_type":
            text = f"must be a table with the keys {', '.join(sorted(_keys_at(schema, location)))}."
        else:
            text = re.sub(r"^Value error, ", "", problem["msg"]).replace("Input should", "must")
            text += "" if text.endswith(("?", ".")) else "."
        problems.setdefault(key.lstrip("."), text)
    return "\n".join(f"{key} {text}" for key, text in problems.items())


def _validate(schema: type[Parsed], values: dict[str, Any], prefix: str) -> Parsed:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise InputError(_explain(schema, prefix, error)) from None


def _sections(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Give each key to the sections that have it, and report the mistakes of all of them together."""
    problems = [
        f"{prefix}.{key} is not a known key.{suggestion(key, KEYS)}" for key in values if key not in KEYS | _INTERNAL
    ]
    problems += [
        f"{prefix} has an empty {key}: give it a value, or remove it."
        for key, value in values.items()
        if key not in _MAY_BE_EMPTY and isinstance(value, str | list) and value in ("", [""])
    ]
    sections = {}
    for name, schema in _SECTIONS.items():
        try:
            sections[name] = schema.model_validate({key: values[key] for key in schema.model_fields if key in values})
        except ValidationError as error:
            problems += _explain(schema, prefix, error).splitlines()
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return sections


def _parse_version(values: dict[str, Any], prefix: str, number: int) -> tuple[Version, ScheduleSettings, CardSettings]:
    sections = _sections(values, prefix)
    schedule, card = sections.pop("schedule"), sections.pop("card").card
    return _validate(Version, sections | {"number": number}, prefix), schedule, card


def _with_eras(version: Version, last: Version, changes: dict[str, Any]) -> Version:
    """The version with the updates that its log may hold: the last version's, and its own."""
    scoring, since = version.scoring, version.periods.since
    assert since
    new_file = bool({"artifact", "function"} & set(changes))
    eras = last.scoring.eras if scoring.score == last.scoring.score and not new_file else ()
    new_model = new_file and scoring.update_in_log
    changed = scoring.recalibration != (eras[-1].recalibration if eras else None) or "update_in_log" in changes
    # A correction that the first version has too was never said to be deployed on any day.
    inherited = not eras and "recalibration" not in changes
    if scoring.score and (new_model or (changed and not inherited)):
        declared = scoring.update_in_log
        eras = (*eras, Era(since=since, recalibration=scoring.recalibration, declared=declared, new_model=new_model))
    return version.model_copy(update={"scoring": scoring.model_copy(update={"eras": eras})})


def parse_model(name: str, table: dict[str, Any], folder: Path) -> Model:
    prefix = f"models.{name}"
    if not re.fullmatch(r"\w[\w .-]{0,79}", name):
        raise InputError(f"{prefix}: a model's name takes up to 80 letters, digits, spaces, '.', '_' and '-'.")
    settings = {key: value for key, value in table.items() if key != "versions"}
    if internal := _INTERNAL & set(settings):
        raise InputError(f"{prefix}.{internal.pop()} is not a known key.")
    if "update_in_log" in settings:
        raise InputError(f"{prefix}.update_in_log belongs in [[{prefix}.versions]], beside the update's since.")
    first, schedule, card = _parse_version(settings | {"folder": folder}, prefix, 1)
    versions, cards = [first], [card]
    later = table.get("versions", [])
    if not isinstance(later, list) or not all(isinstance(changes, dict) for changes in later):
        raise InputError(f"{prefix}.versions must be written as [[{prefix}.versions]], with double brackets.")
    for index, changes in enumerate(later):
        where = f"{prefix}.versions[{index}]"
        if fixed := (_SAME_IN_EVERY_VERSION | _INTERNAL - {"since"}) & set(changes):
            raise InputError(f"{where}.{fixed.pop()} cannot change between versions; set it under [{prefix}].")
        if absent := {"since", "reference"} - set(changes):
            raise InputError(
                f"{where}.{min(absent)} is missing. Each version needs its first day and its own reference."
            )
        if {"score", "artifact", "function"} & set(changes):
            settings = {key: value for key, value in settings.items() if key not in {*_OF_THE_MODEL, "update_in_log"}}
        settings |= changes | {"card": overridden(settings.get("card", {}), changes.get("card", {}))}
        version, _, card = _parse_version(settings | {"folder": folder}, where, index + 2)
        earliest = versions[-1].periods.since or versions[-1].periods.reference.end
        if (version.periods.since or earliest) <= earliest:
            raise InputError(f"{where}.since must be after {earliest}: list versions in the order of their use.")
        versions.append(_with_eras(version, versions[-1], changes))
        cards.append(card)
    return Model(name, tuple(versions), schedule, tuple(cards))


def read_config(path: Path) -> Config:
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path.name} is not valid TOML: {error}. Text needs straight quotes, dates look like 2024-01-31, "
            "and a Windows path needs / or 'single quotes'."
        ) from None
    file = _validate(_File, document, "")
    if not file.models:
        raise InputError(f"{path.name} describes no model. Add a table such as [models.sepsis].")
    folder = path.absolute().parent
    models = {name: parse_model(name, table, folder) for name, table in file.models.items()}
    return Config(path.absolute(), optional_secret("DRIFTROUNDS_STORE_URL") or file.store.url, file.service, models)
