"""The yearly chart review, through the product's own worksheets and evaluation. A script stands in for reviewers.

There are 20,000 synthetic reports a year, 11% of them events, and 1,000 reviews in the reference. The model's recall is
0.82; it falls to 0.66 when a fifth of events become invisible to it. The proxy has sensitivity 0.9, specificity 0.97.
"""

import io
import tempfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from benchmarks.running import main, rate
from monitor.audit.decide.evaluation import Policy
from monitor.audit.decide.step import evaluate
from monitor.audit.decide.summary import summarise
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.reference.plan import plan_afresh
from monitor.config import parse_model
from monitor.core.periods import Span
from monitor.jobs.review_sample import draw_worksheet
from monitor.prepare.reader import Reader, Supplied
from monitor.tasks import task_of

A_YEAR, RATE, SIGNAL, CUT, INVISIBLE = 20_000, 0.11, 3.085, 2.17, 0.2
REFERENCE, YEAR = (Span(start=date(year, 1, 1), end=date(year, 12, 31)) for year in (2020, 2021))


def reports(seed, *, fall, kind="flag", drifting=False):
    """`truth` is what a reviewer would say. A proxy that is `drifting` comes to miss half of what the model misses."""
    rng, size = np.random.default_rng(seed), 2 * A_YEAR
    time = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 731 * 1440, size)), "min")
    events, later = rng.random(size) < RATE, time >= "2021-01-01"
    signal = rng.normal(size=size) + SIGNAL * (events & ~(later & (rng.random(size) < INVISIBLE * fall)))
    sensitivity = np.where(drifting & later & (signal < CUT), 0.5, 0.9)
    proxy = rng.random(size) < np.where(events, sensitivity, 0.03)
    score = (signal >= CUT) * 1 if kind == "flag" else expit(SIGNAL * (signal - CUT) - 0.155).round(5)
    return pd.DataFrame({"id": np.arange(size), "time": time, "score": score, "proxy": proxy * 1, "truth": events * 1})


def settings(*, proxy, kind="flag"):
    keys = {"time": "time", "id": "id", "score": "score", "label": "label", "reviews": "*.review.csv", "window": "year"}
    keys |= {"label_delay": "0d", "reference": {"start": "2020-01-01", "end": "2020-12-31"}}
    return keys | ({"proxy_label": "proxy"} if proxy else {}) | ({} if kind == "flag" else {"threshold": expit(-0.155)})


class Hospital:
    """One whose reference has been reviewed."""

    def __init__(self, folder, seed, *, proxy, kind="flag", **change):
        self.frame, self.folder = reports(seed, kind=kind, **change), Path(folder)
        (self.version,) = parse_model("m", settings(proxy=proxy, kind=kind) | {"source": "frame"}, folder).versions
        self.review(REFERENCE, 1000)
        self.plan = plan_afresh("m", self.reader())[0]

    def reader(self):
        supplied = Supplied(self.frame.drop(columns="truth"))
        return Reader.open(self.version, task_of(self.version), datetime(2022, 1, 1), supplied=supplied)

    def review(self, span, size):
        number = len(list(self.folder.iterdir()))
        worksheet = draw_worksheet(self.reader(), span, size, stratified=True, seed=number)[0]
        sheet = pd.read_csv(io.BytesIO(worksheet))
        sheet.assign(label=self.frame["truth"].to_numpy()[sheet["id"]]).to_csv(self.folder / f"{number}.review.csv")

    def judge(self, spans=(YEAR,), *, interim=False):
        """For each run of days: the summary, the subjects that alert, and the advice."""
        reader = self.reader()
        for window in reader.apply(list(spans), lambda rows: summarise(self.plan, rows)):
            policy = Policy("year", interim, may_try_updates=False)
            found, advice = evaluate(self.plan, Checkpoint(), [window], self.plan.past(reader), policy)
            yield window, {f.subject for f in (*window.findings, *found.findings) if f.status == "alert"}, advice.action


def reviewed(seed, batches, size, **keys):
    """The result, the reviews that it took, and whether the intervals of recall and precision held the truth."""
    with tempfile.TemporaryDirectory() as folder:
        hospital = Hospital(folder, seed, **keys)
        for batch in range(1, batches + 1):
            hospital.review(YEAR, size)
            ((window, alerts, action),) = hospital.judge()
            result, used = "degraded" if "recall" in alerts else action, batch * size
            if result in ("degraded", "keep"):
                break
    recall, false = (
        ndtr(SIGNAL - CUT) * (1 - INVISIBLE * keys["fall"]) + ndtr(-CUT) * INVISIBLE * keys["fall"],
        ndtr(-CUT),
    )
    truths = {"recall": recall, "precision": RATE * recall / (RATE * recall + (1 - RATE) * false)}
    covered = {name: window.metrics[name].low <= truth <= window.metrics[name].high for name, truth in truths.items()}
    return {"result": result, "used": used, "alerts": bool(alerts), **covered}


def asked(seed, **keys):
    """The months until a review is asked for, with a check each fortnight; or None in a whole year."""
    spans = [Span(start=YEAR.start, end=end.date()) for end in pd.date_range("2021-01-15", "2021-12-31", freq="14D")]
    with tempfile.TemporaryDirectory() as folder:
        checks = Hospital(folder, seed, **keys).judge(spans, interim=True)
        return next((window.span.days / 30.4 for window, alerts, _ in checks if "review" in alerts), None)


def _is(result):
    return lambda runs: rate([run["result"] == result for run in runs])


def _share(key):
    return lambda runs: rate([run[key] for run in runs])


def _used(runs):
    return f"{np.mean([run['used'] for run in runs]):.0f}"


def verdicts(bench):
    designs = {
        "200 reviews, with the proxy": {"proxy": True, "batches": 1, "size": 200},
        "The same, for a model of risks": {"proxy": True, "batches": 1, "size": 200, "kind": "risk"},
        "The same, as the proxy drifts": {"proxy": True, "batches": 1, "size": 200, "drifting": True},
        "Batches of 100, up to 800, without a proxy": {"proxy": False, "batches": 8, "size": 100},
    }
    figures = {
        "The fall is found": (_is("degraded"), True),
        "`keep` after it": (_is("keep"), True),
        "Mean reviews": (_used, True),
        "Coverage of recall": (_share("recall"), True),
        "Of precision": (_share("precision"), True),
        "Healthy: `keep`": (_is("keep"), False),
        "Healthy: any alert": (_share("alerts"), False),
        "Healthy: coverage of recall": (_share("recall"), False),
    }
    rows = [
        [name, *(bench.cell(figure, reviewed, fall=fall, **keys) for keys in designs.values())]
        for name, (figure, fall) in figures.items()
    ]
    bench.table(["Reviews", *designs], rows)


def requests(bench):
    def within(months):
        return lambda runs: rate([found is not None and found <= months for found in runs])

    cases = [
        ("After the fall, within four months", 4, True),
        ("Within the year", 12, True),
        ("Healthy years", 12, False),
    ]
    rows = [
        [name, *(bench.cell(within(months), asked, fall=fall, proxy=proxy) for proxy in (True, False))]
        for name, months, fall in cases
    ]
    bench.table(["A review is asked for", "With the proxy", "Without"], rows)


if __name__ == "__main__":
    main(__doc__, 100, verdicts, requests)
