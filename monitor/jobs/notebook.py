"""Audit a DataFrame, with no file and no store."""

import html
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from monitor.audit.history.run import Result, audit_model, moment_of
from monitor.config import Model
from monitor.core.errors import InputError
from monitor.jobs.loading import load_model
from monitor.prepare.reader import Supplied
from monitor.report.card import model_card
from monitor.report.card_xml import card_xml
from monitor.report.pages import card_page, committee_report
from monitor.report.tables import table_rows


@dataclass(frozen=True)
class FrameAudit(Result):
    """Each window's record in `audits`, and the current `state`. A notebook displays it as the report."""

    model: Model

    def to_frame(self, table: str = "windows") -> pd.DataFrame:
        """The windows, findings, subgroups, comparisons, outcomes, thresholds, fairness or validation."""
        return pd.DataFrame(table_rows(self.state, self.audits, table))

    def to_html(self) -> str:
        """The committee's report."""
        return committee_report(self.state, self.audits, datetime.now(UTC).date())

    def to_card(self, format: Literal["html", "xml"] = "html") -> str:
        """The model card, as a page or as CHAI's XML. Its texts come from the keyword `card`."""
        if format not in ("html", "xml"):
            raise InputError('The format of a card must be "html" or "xml".')
        written = (self.state.as_of or datetime.now(UTC)).date()
        card = model_card(self.model, self.state, self.audits, written, scheduled=False)
        return card_xml(card) if format == "xml" else card_page(card)

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles and the notebook's apart.
        page = html.escape(self.to_html())
        return f'<iframe title="Model audit" sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'

    def __repr__(self) -> str:
        return f"{self.state.model}, {len(self.audits)} window(s): {self.state.verdict}"


def audit_frame(
    frame: Any, *, name: str = "model", as_of: date | str | None = None, estimator: Any = None, **settings: Any
) -> FrameAudit:
    """Audit a DataFrame from pandas or Spark.

    `settings` are a model's keys from the configuration file, except `source`. `estimator` is a fitted scikit-learn
    model, a scoring function or the bytes of an ONNX file, in place of `score` or `artifact`.
    """
    if not isinstance(frame, pd.DataFrame) and not hasattr(frame, "sparkSession"):
        raise InputError("The frame must be a DataFrame from pandas or Spark.")
    in_memory = {"source": "DataFrame"} | ({} if estimator is None else {"artifact": "estimator"})
    model = load_model(name, settings | in_memory, Path.cwd())

    try:
        day = None if as_of is None else datetime.fromisoformat(str(as_of))
    except ValueError:
        raise InputError('as_of must be a date, such as "2025-06-01".') from None
    result = audit_model(model, moment_of(model, day), supplied=Supplied(frame, estimator))
    return FrameAudit(result.audits, result.state, model)
