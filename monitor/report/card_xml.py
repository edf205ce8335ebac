"""A model card as the XML of the CHAI Applied Model Card."""

import json
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from monitor.core.fairness import FAIRNESS_METRICS, disparities
from monitor.core.printable import printable
from monitor.core.record import Metric
from monitor.core.words import day_name, metric_name, sentence_case
from monitor.report.card import LocalResults, ModelCard
from monitor.report.card_layout import (
    AFTER_METRICS,
    BEFORE_METRICS,
    CREDIT,
    KEY_METRICS,
    NOT_GIVEN,
    OF_A_KEY_METRIC,
    Field,
    Part,
)

_NAMESPACE = "https://mc.chai.org/v0.2/schema.xsd"
XML_START = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- Written by driftrounds.'
# The only characters that XML forbids and `printable` leaves.
_NONCHARACTERS = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}
Figure = tuple[str, Any]


def _at(parent: Element, path: str) -> Element:
    """The element at a path, made if it is not there."""
    for name in filter(None, path.split("/")):
        found = parent.find(name)
        parent = SubElement(parent, name) if found is None else found
    return parent


def _paragraphs(given: str | None, added: Sequence[str]) -> str:
    return "\n\n".join(filter(None, [given, *added])) or NOT_GIVEN


def _plan(card: ModelCard) -> list[str]:
    parts = (f"{title}: {' '.join(sentences)}" for title, sentences in card.plan.parts.items())
    return [f"The local monitoring plan, as configured on {day_name(card.written)}.", *parts]


def _add_part(root: Element, card: ModelCard, part: Part) -> None:
    for field in part.fields:
        parent, given = _at(root, part.element), getattr(card.given, field.key)
        if isinstance(given, list):
            path, _, name = field.element.rpartition("/")
            items = _at(parent, path)
            for item in given:
                SubElement(items, name).text = item
        else:
            added = _plan(card) if field.key == "ongoing_maintenance" else []
            SubElement(parent, field.element).text = _paragraphs(given, added)


def _figure(results: LocalResults, name: str, metric: Metric, labelled: int | None, group: str | None = None) -> Figure:
    label = f"{sentence_case(metric_name(name))}{f' for {group}' if group else ''}. {results.title}, {results.period}"
    rows = {"segment": group, **results.period.model_dump(mode="json"), "labelled": labelled}
    return label, {"metric": name, **metric.model_dump(), **rows}


def _of_groups(card: ModelCard, results: LocalResults) -> Iterator[Figure]:
    compared = {each.group.segment: each for each in disparities(results.subgroups)}
    for group in results.subgroups:
        each = compared.get(group.segment)
        for name in FAIRNESS_METRICS if each else card.metrics[:3]:
            if name in group.metrics:
                label, value = _figure(results, name, group.metrics[name], group.labelled, str(group.segment))
                if each and each.largest:
                    value |= {"ratio": each.ratio(name).model_dump(), "against": str(each.largest.segment)}
                yield label, value


def _figures(card: ModelCard, part: str) -> Iterator[Figure]:
    for results in card.results:
        if part == "fairness":
            yield from _of_groups(card, results)
        for name in card.metrics_of(part):
            if name in results.metrics:
                yield _figure(results, name, results.metrics[name], results.labelled)


def _interpretation(card: ModelCard, part: str) -> list[str]:
    if part == "fairness":
        return [f"{each.title}, {gap.subject}: {gap.message}" for each in card.results for gap in each.gaps]
    if part != "safety":
        return []
    standing = f"Local standing on {day_name(card.written)}: {card.standing.label}. {card.standing.line}"
    results = {"ok": "met", "alert": "broken"}
    limits = (
        f"Local validation, limit {results.get(f.status, 'not shown to be met')}: {f.message}" for f in card.limits
    )
    return [" ".join([standing, *card.notes]), *limits]


def _add_key_metric(root: Element, card: ModelCard, part: Field) -> None:
    given, figures = getattr(card.given, part.key), list(_figures(card, part.key))
    added = {"interpretation": _interpretation(card, part.key)}
    if figures:
        added["test_type"] = ["The local results are of this site's own rows, with 95% intervals."]
        added["testing_data"] = [f"{results.title}: {results.rows}" for results in card.results]
    stated: list[Figure] = [("Given in the configuration", given.result)] if given.result else []
    for field in OF_A_KEY_METRIC:
        element = SubElement(_at(root, part.element), field.element)
        if field.key != "result":
            element.text = _paragraphs(getattr(given, field.key), added.get(field.key, []))
            continue
        for label, value in [*stated, *figures] or [(NOT_GIVEN, None)]:  # The schema needs one.
            result = SubElement(element, "MetricResult")
            SubElement(result, "Label").text = label
            SubElement(result, "ValueJson").text = json.dumps(value, allow_nan=False)


def card_xml(card: ModelCard) -> str:
    root = Element("AppliedModelCard", xmlns=_NAMESPACE)
    for part in BEFORE_METRICS:
        _add_part(root, card, part)
    for key_metric in KEY_METRICS:
        _add_key_metric(root, card, key_metric)
    for part in AFTER_METRICS:
        _add_part(root, card, part)
    indent(root)
    return f"{XML_START} {CREDIT} -->\n{printable(tostring(root, 'unicode')).translate(_NONCHARACTERS)}\n"
