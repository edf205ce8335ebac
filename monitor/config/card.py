"""What the user says of a model on its card. No audit depends on it."""

from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator

from monitor.config.values import Section
from monitor.core.printable import printable


def _text(value: Any) -> Any:
    """Blank text is not given. A decimal number is refused, since version 1.10 would become 1.1."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | int | date):
        raise ValueError("must be text in quotes")
    return printable(str(value).replace("\r\n", "\n").strip()) or None


def _texts(value: Any) -> Any:
    return list(filter(None, map(_text, value if isinstance(value, list | tuple) else [value])))


Text = Annotated[str | None, BeforeValidator(_text)]
Texts = Annotated[list[str], BeforeValidator(_texts)]


class KeyMetricSettings(Section):
    """An evaluation from elsewhere, such as the developer's."""

    goal: Text = None
    result: Text = None
    interpretation: Text = None
    test_type: Text = None
    testing_data: Text = None
    validation_process: Text = None


class CardSettings(Section):
    name: Text = None
    developer: Text = None
    developer_contact: Text = None
    release_stage: Text = None
    release_date: Text = None
    release_version: Text = None
    global_availability: Text = None
    ehr_compatibility: Texts = []
    regulatory_approval: Text = None
    summary: Text = None
    keywords: Texts = []
    intended_use: Text = None
    intended_users: Text = None
    how_to_use: Text = None
    patient_population: Text = None
    out_of_scope: Text = None
    known_risks: Text = None
    known_biases: Text = None
    risk_level: Text = None
    outcomes_and_outputs: Text = None
    model_type: Text = None
    foundation_models: Text = None
    input_data_source: Text = None
    data_types: Text = None
    development_data: Text = None
    bias_mitigation: Text = None
    ongoing_maintenance: Text = None
    security: Text = None
    transparency: Text = None
    funding_source: Text = None
    third_party_information: Text = None
    stakeholders_consulted: Text = None
    usefulness: KeyMetricSettings = KeyMetricSettings()
    fairness: KeyMetricSettings = KeyMetricSettings()
    safety: KeyMetricSettings = KeyMetricSettings()
    evaluation_references: Text = None
    clinical_trial: Text = None
    publications: Text = None
    reimbursement_status: Text = None
    patient_consent: Text = None
    bibliography: Text = None
    next_review: date | None = None
    """The committee's. It is for the inventory, and not one of CHAI's fields."""


class CardSection(Section):
    card: CardSettings = CardSettings()


def overridden(card: Any, changes: Any) -> Any:
    """A card's table with a version's changes, key by key."""
    if not (isinstance(card, dict) and isinstance(changes, dict)):
        return changes
    return card | {key: overridden(card.get(key), value) for key, value in changes.items()}
