"""All that only older stores need. Records stay as they were written, and are typed here as they are read.

Releases before 0.3 named segments, measures and causes in text alone. This is the one place that parses that text.
"""

import json
import re
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from monitor.audit.history.ledger import Basis
from monitor.core.record import OF_OUTCOMES, PAGING_ACTIONS, Audit
from monitor.prepare.tally import Block, Tally

Json = dict[str, Any]
Stored = TypeVar("Stored", bound=BaseModel)
_TYPED = '"segment":{"levels":'
_KINDS = {"(missing)": "missing", "(other)": "other"}


def _level(column: str, name: str) -> Json:
    return {"column": column, "name": name, "kind": _KINDS.get(name, "named")}


def _segment(text: str) -> Json:
    """A level's name may hold " & " too, so a pair is divided at the last one before its second column."""
    pair = re.fullmatch(r"([^=]*=.*) & ([^=]*=.*)", text, re.DOTALL)
    return {"levels": [_level(*part.split("=", 1)) for part in (pair.groups() if pair else [text])]}


def _measure(text: str) -> tuple[str, str | None]:
    metric, _, outcome = text.partition(":")
    return metric, outcome or None


def _subject(kind: str, text: str, details: Json, sites: list[str]) -> Json:
    """`sites` are the names that a site may have had."""
    if kind == "subgroup" and "=" in text:
        measure, outcome = _measure(details.get("metric", ""))
        return {"kind": kind, "segment": _segment(text), "measure": measure, "outcome": outcome}
    if kind == "performance":
        return dict(zip(("kind", "measure", "outcome"), (kind, *_measure(text)), strict=True))
    if site := max((site for site in sites if text.startswith(f"{site}: ")), key=len, default=None):
        return {"kind": kind, "segment": {"levels": [_level(*site.split("=", 1))]}, "measure": text[len(site) + 2 :]}
    return {"kind": kind, "measure": text}


def _walk(value: Any) -> list[Json]:
    """Every object within a value."""
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [*([value] if isinstance(value, dict) else []), *(found for child in children for found in _walk(child))]


def _typed(record: Json) -> Json:
    objects = _walk(record)
    findings = [each for each in objects if each.keys() >= {"kind", "subject"} and "measure" not in each]
    sites = list({site for finding in findings if (site := finding.get("details", {}).get("site"))})
    for finding in findings:
        details = finding.get("details", {})
        finding |= _subject(finding["kind"], finding["subject"], details, sites)
        finding["cause"] = "new_site" if "joined" in details else details.get("cause")
    for group in objects:
        if group.get("action") == "investigate" and str(group.get("reason")).startswith("A feed looks broken"):
            group["unjudged"] = True
        if group.keys() >= {"column", "level"} and group.keys() & {"labelled", "differences"}:
            group.setdefault("kind", _KINDS.get(group["level"], "named"))
    return record


def parsed(kind: type[Stored], text: str) -> Stored:
    """An audit, a state or a decision, whichever release wrote it."""
    return kind.model_validate_json(text if _TYPED in text else json.dumps(_typed(json.loads(text))))


def basis_of(audit: Audit) -> Basis:
    """The basis that an audit's own counts give. Format 0001 stored none."""
    share = audit.sampled or 1.0
    rows = round(((audit.rows or 0) + (audit.left_out.get("scored_after_event") or 0)) * share)
    blocks = [Block(span=audit.window, rows=rows, labelled=audit.labelled or 0)]
    return Basis(
        tally=Tally(checksum="", share=share, blocks=blocks, varied=0),
        source=None,
        settings=None,
        matured_by=audit.window.closes,
        complete=audit.mature == audit.rows,
    )


# What follows is for the migration to format 0003. It rewrites how a run goes on, and never what was found.


def standing_of(state: Json) -> Json | None:
    """What a state's decision covers. One that was made on a broken feed was not shown the outcomes."""
    if not (decision := state.get("decision")):
        return None
    of_a_feed = decision["action"] == "investigate" and any(f["kind"] == "quality" for f in decision["alerts"])
    shown = [f for f in decision["alerts"] if not (of_a_feed and f["kind"] in OF_OUTCOMES)]
    advice = bool(state.get("awaiting")) or (decision["action"] in PAGING_ACTIONS and not of_a_feed)
    return {"covers": [{"finding": f} for f in shown], "advice": advice, "stopped": state["source_stopped"]}


def upgraded_basis(basis: Json) -> Json:
    return {"source" if key == "mark" else key: value for key, value in basis.items()}


def _study(kept: Json | None) -> Json | None:
    return kept and _typed(kept) | {"measures": [_measure(text) for text in kept.pop("harms")]}


def _degraded(whole: list[str], groups: dict[str, list[str]]) -> list[Any]:
    return [
        *([_subject("performance", text, {}, []), [_measure(text)]] for text in whole),
        *([{"kind": "subgroup", "segment": _segment(text)}, list(map(_measure, of))] for text, of in groups.items()),
    ]


def upgraded_checkpoint(checkpoint: Json, reference: Json | None) -> Json:
    """`reference` is its version's, already upgraded."""
    segments = reference["reference"]["segments"] if reference else []
    sites = [f"{level['column']}={level['name']}" for segment, _ in segments for level in segment["levels"]]

    streams = [key.partition("/")[2] for key in checkpoint["detectors"] if key.startswith("sequential/")]

    def table(moves: Json) -> list[Any]:
        return [
            [_subject(key.partition(":")[0], key.partition(":")[2], {}, sites), size] for key, size in moves.items()
        ]

    return checkpoint | {
        "degraded": _degraded(checkpoint.pop("harms", []), checkpoint.pop("harmed_groups", {})),
        "degraded_since": checkpoint.pop("harmed_since", None),
        "onset": checkpoint.pop("harm_onset", None),
        "study": _study(checkpoint.get("study")),
        "offer": _study(checkpoint.get("offer")),
        "drifts": {day: table(moves) for day, moves in checkpoint.get("drifts", {}).items()},
        "benign": table(checkpoint.pop("coped", {})),
        "detectors": {
            key: state for key, state in checkpoint["detectors"].items() if not key.startswith("sequential/")
        },
        # The monthly statistics are made again from the pooled rows. A change that was found is not to be found twice.
        "change_points": [
            known | {"stream": stream}
            for stream in streams
            for known in filter(None, [checkpoint["changes"].get("sequential")])
        ],
        "input_sums": [],  # They are of the inputs that the reference chose, and it is fitted again.
    }


def upgraded_watch(watch: Json) -> Json:
    if state := _typed(watch).pop("looked"):
        alerts = [alert["finding"] for alert in state["interim"]["alerts"]]
        groups = {f["subject"]: [f["details"]["metric"]] for f in alerts if f["kind"] == "subgroup"}
        state |= {"degraded": _degraded(state.pop("harms"), groups), "study": _study(state["study"])}
    return {"audited": watch["audited"], "rhythm": watch["rhythm"], "interim": state}


def _start(start: Json) -> Json:
    """A stream's start, from the reference's monthly estimates and their variances."""
    old = start["variation"]
    months = np.array(old["months"]["values"]).astype("datetime64[M]")
    estimates, variances = (np.reshape(old[name]["values"], (2, -1)).T for name in ("estimates", "variances"))
    first, after = (month.astype("datetime64[D]").astype(int) for month in (months, months + 1))
    arrays = {"first": first, "last": after - 1, "scores": estimates / variances, "information": 1 / variances}
    statistics = {
        name: {"shape": list(array.shape), "values": array.ravel().tolist()} for name, array in arrays.items()
    }
    steps = np.abs(start["sequential"]["steps"]).max(axis=0)[:2]
    model = {"reference": statistics, "steps": steps.tolist(), "grain": float(steps[0] / old["steps"][0]) ** 2}
    return {
        "coefficients": old["coefficients"],
        "model": model,
        "design_effect": 1.0,
        "groups": None,
        "blocks": start["blocks"],
    }


def upgraded_reference(stored: Json) -> Json:
    """It serves as it is only where the source has lost its rows. Otherwise the next audit fits it again."""
    fitted, known = stored["reference"], stored["codebook"]["levels"]
    founders, sites, period = fitted.pop("founders"), fitted.pop("sites"), fitted["record"]["period"]
    subgroups = [[_segment(text), baseline] for text, baseline in fitted["subgroups"].items()]
    tested = [segment["levels"][0] for segment, _ in subgroups if len(segment["levels"]) == 1]
    # The site's column is the first of the subgroups, and lists the reference's sites.
    columns = [*(level["column"] for level in tested), *known]
    site = next((name for name in columns if founders and set(founders) <= set(known[name].values())), None)
    memberships = {}
    for column, names in known.items():
        levels = [_level(column, name) for name in names.values()]
        if column == site:
            named = [_level(column, name) for name in founders]
            levels.append(_level(column, "(missing)"))
        else:
            named = [level for level in tested if level["column"] == column and level["kind"] != "other"]
        memberships[column] = {
            "column": column,
            "named": named,
            "pooled": [level for level in levels if level not in named],
            "patients": fitted["record"]["rows"],
            "joined": [_level(column, name) for name in sites if column == site and name not in founders],
        }
    everybody = {"period": period} | {part: fitted.pop(part) for part in ("inputs", "outputs", "flow")}
    fitted |= {
        "memberships": memberships,
        "segments": [
            [{"levels": []}, everybody],
            *([{"levels": [_level(site, name)]}, checks] for name, checks in sites.items() if site),
        ],
        "subgroups": subgroups,
        "detectors": {stream: _start(start) for stream, start in fitted["detectors"].items()},
        "pairs": list(map(_segment, fitted["pairs"])),
    }
    return stored | {"basis": upgraded_basis(stored["basis"])}
