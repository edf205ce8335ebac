"""Five years of four models' logs, ending with the last quarter: training, reference, then twelve windows.

Beside them are the files for the manual's yearly chart review.
"""

from collections.abc import Callable
from datetime import date
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
import skops.io
from scipy.special import expit, logit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from monitor.core.periods import DAY, Span, period_index, period_of

# Synthetic radiology reports, some of which recommend follow-up.


_FINDINGS = (
    "The lungs are clear.",
    "Heart size is normal.",
    "There is a small pulmonary nodule.",
    "A simple renal cyst is noted.",
    "Mild degenerative change of the spine.",
    "There is an indeterminate liver lesion.",
    "No pleural effusion or pneumothorax.",
    "An adrenal nodule is seen.",
)
_RECOMMENDS = ("Recommend follow-up CT in six months.", "Suggest MRI for further evaluation.", "Biopsy is recommended.")
_RECOMMENDS_BY_TEMPLATE = (
    "Surveillance per society guideline.",
    "Interval imaging is warranted.",
    "Tissue sampling advised.",
)
_DOES_NOT = (
    "No acute abnormality.",
    "Stable appearance.",
    "Clinical correlation recommended.",
    "No follow-up is needed.",
)
_DOES_NOT_BY_TEMPLATE = ("Benign per society guideline.", "No interval change.")
_FOLLOW_UP_RATE, _TEMPLATE_UPTAKE, _UNCLEAR = 0.12, 0.55, 0.08


def reports(rng: np.random.Generator, size: int, changed: bool) -> pd.DataFrame:
    follow_up = rng.random(size) < _FOLLOW_UP_RATE
    texts = []
    for needed in follow_up:
        # Some impressions do not say what the labels do, as with real reports.
        says_so = rng.random() > _UNCLEAR if needed else rng.random() < _UNCLEAR / 8
        templated = changed and rng.random() < _TEMPLATE_UPTAKE
        endings = ((_DOES_NOT, _DOES_NOT_BY_TEMPLATE), (_RECOMMENDS, _RECOMMENDS_BY_TEMPLATE))[says_so][templated]
        findings = [_FINDINGS[index] for index in rng.permutation(len(_FINDINGS))[:3]]
        texts.append(f"FINDINGS: {' '.join(findings)} IMPRESSION: {findings[0]} {endings[rng.integers(len(endings))]}")
    modality = rng.choice(["CT", "X-ray", "MR", "Ultrasound"], size, p=[0.35, 0.35, 0.15, 0.15])
    return pd.DataFrame({"modality": modality, "report": texts, "follow_up": follow_up.astype(int)})


CONFIG_NAME = "driftrounds.toml"
# Updates are fitted in every window after a change, which is slow for a model file. So the ward's comes late.
_QUARTERS, _CHANGE, _LATE_CHANGE = 20, 16, 18
_FIRST_YEAR, _TEMPLATE_YEAR, _REPORTS_A_DAY, _DISAGREEMENT = 2022, 2024, 10, 0.02
# The proxy stands for a language model's answer. The new template does not trouble it.
_PROXY_SENSITIVITY, _PROXY_SPECIFICITY, _PROXY_UNSURE = 0.9, 0.97, 0.01
_VITALS = ["age", "respiratory_rate", "oxygen_saturation", "systolic_bp", "temperature"]
Rng = np.random.Generator


def _patients(rng: Rng, size: int) -> list[str]:
    return [f"{number:07d}" for number in rng.integers(0, 60_000, size)]


def _sepsis(rng: Rng, size: int, changed: bool) -> pd.DataFrame:
    age = rng.normal(61 + 8 * changed, 15, size).clip(18, 99).round()
    lactate = rng.lognormal(0.5 + 0.2 * changed, 0.5, size).round(1)
    heart_rate = rng.normal(92, 16, size).round()
    risk = expit(-2.6 + 0.03 * (age - 60) + 1.9 * (np.log(lactate) - 0.5) + 0.04 * (heart_rate - 92))
    return pd.DataFrame(
        {
            "mrn": _patients(rng, size),
            "age": age.astype(int),
            "lactate": np.where(rng.random(size) < 0.08, np.nan, lactate),
            "heart_rate": heart_rate.astype(int),
            "ward": rng.choice(["Emergency", "Medicine", "Surgery"], size, p=[0.5, 0.3, 0.2]),
            "risk": risk.round(4),
            "septic": (rng.random(size) < risk).astype(int),
        }
    )


def _with_language(log: pd.DataFrame, quarters: list[Span]) -> pd.DataFrame:
    """Those who speak Spanish are less sick, so fewer of their cases are flagged, though every risk is right."""
    log_odds = pd.Series(logit(log["risk"].clip(0.001, 0.999)))
    quarter = period_index(log["admitted_at"].to_numpy(), quarters)
    sicker = log_odds - log_odds.groupby(quarter).transform("mean")
    speaks_spanish = np.random.default_rng(1).random(len(log)) < expit(-0.8 - 0.7 * sicker)
    return log.assign(language=np.where(speaks_spanish, "Spanish", "English"))


def _readmission(rng: Rng, size: int, changed: bool) -> pd.DataFrame:
    log_odds = rng.normal(-1.7, 0.9, size)
    return pd.DataFrame(
        {
            "mrn": _patients(rng, size),
            "insurance": rng.choice(["Public", "Private", "Self-pay"], size, p=[0.55, 0.35, 0.1]),
            "vendor_risk": expit(log_odds).round(4),
            "readmitted": np.where(rng.random(size) < expit(log_odds - 0.55 * changed), "yes", "no"),
        }
    )


def _deterioration(rng: Rng, size: int, changed: bool) -> pd.DataFrame:
    signs = rng.normal(size=(size, len(_VITALS)))
    effects = [0.4, 1.1, 0.1, -0.8, 0.3] if changed else [0.4, 0.5, -1.0, -0.4, 0.3]
    frame = pd.DataFrame(signs * [14, 3.5, 2, 18, 0.6] + [64, 19, 94, 124, 37], columns=_VITALS).round(1)
    return frame.assign(
        unit=rng.choice(["4 East", "5 West", "Step-down"], size),
        icu_transfer=(rng.random(size) < expit(signs @ effects - 2.5)).astype(int),
    )


def _log(
    make: Callable[[Rng, int, bool], pd.DataFrame], quarters: list[Span], size: int, time: str, change: int = _CHANGE
) -> pd.DataFrame:
    rng, frames = np.random.default_rng(0), []
    for index, quarter in enumerate(quarters):
        frame = make(rng, size, index >= change).assign(sex=rng.choice(["F", "M"], size))
        minutes = pd.to_timedelta(np.floor(np.sort(rng.random(size)) * quarter.days * 1440), "min")
        moments = pd.Timestamp(quarter.start) + minutes
        frame.insert(0, time, moments.normalize() if time.endswith("_on") else moments)
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def _write_chart_review(folder: Path, today: date) -> None:
    """A log with a proxy label and no outcomes, and, apart, two reviewers' answers. The manual names its years."""
    years = []
    for year in range(_FIRST_YEAR, today.year + 1):
        rng, size = np.random.default_rng(year), 365 * _REPORTS_A_DAY
        frame = reports(rng, size, year >= _TEMPLATE_YEAR)
        frame.insert(0, "accession", [f"R{year}-{number:04d}" for number in range(size)])
        frame.insert(1, "mrn", _patients(rng, size))
        frame.insert(2, "signed_on", pd.Timestamp(year, 1, 1) + pd.to_timedelta(frame.index // _REPORTS_A_DAY, "D"))
        frame["follow_up_second"] = frame["follow_up"] ^ (rng.random(size) < _DISAGREEMENT)
        says_yes = rng.random(size) < np.where(frame["follow_up"], _PROXY_SENSITIVITY, 1 - _PROXY_SPECIFICITY)
        frame["llm_says"] = np.select([rng.random(size) < _PROXY_UNSURE, says_yes], ["unsure", "yes"], "no")
        years.append(frame)
    log = pd.concat(years).loc[lambda rows: rows["signed_on"] < pd.Timestamp(today)]
    folder.mkdir()
    labels = ["follow_up", "follow_up_second"]
    log.drop(columns=labels).to_csv(folder / "reports.csv", index=False)
    log[["accession", *labels]].to_csv(folder / "answers.csv", index=False)


def write_hospital(folder: Path, today: date) -> None:
    quarters = [period_of(period_of(today, "quarter").start - DAY, "quarter")]
    while len(quarters) < _QUARTERS:
        quarters.insert(0, period_of(quarters[0].start - DAY, "quarter"))
    training_ends = pd.Timestamp(quarters[3].closes)
    folder.mkdir(parents=True, exist_ok=True)
    _with_language(_log(_sepsis, quarters, 1500, "admitted_at"), quarters).to_csv(folder / "sepsis.csv", index=False)
    _log(_readmission, quarters, 1500, "discharged_on").to_csv(folder / "readmission.csv", index=False)

    ward = _log(_deterioration, quarters, 1500, "observed_at", _LATE_CHANGE)
    ward.assign(mrn=[f"W{number:06d}" for number in ward.index]).to_parquet(folder / "deterioration.parquet")
    past = ward[ward["observed_at"] < training_ends]
    encode = make_column_transformer((StandardScaler(), _VITALS), (OneHotEncoder(handle_unknown="ignore"), ["unit"]))
    model = make_pipeline(encode, LogisticRegression()).fit(past[[*_VITALS, "unit"]], past["icu_transfer"])
    skops.io.dump(model, folder / "deterioration.skops")

    radiology = _log(reports, quarters, 1000, "signed_on")
    past = radiology[radiology["signed_on"] < training_ends]
    impressions = past["report"].str.partition("IMPRESSION: ")[2]
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LinearSVC(random_state=0))
    skops.io.dump(model.fit(impressions, past["follow_up"]), folder / "radiology.skops")
    radiology.to_csv(folder / "radiology.csv", index=False)
    _write_chart_review(folder / "chart-review", today)

    template = Template(resources.files("monitor.jobs.demo").joinpath(CONFIG_NAME).read_text(encoding="utf-8"))
    dates = {"training_start": quarters[0].start, "training_end": quarters[3].end, "changed": quarters[_CHANGE].start}
    dates |= {"reference_start": quarters[4].start, "reference_end": quarters[7].end}
    dates["new_protocol"] = quarters[_LATE_CHANGE].start
    dates["next_review"] = period_of(today, "quarter").end + DAY
    (folder / CONFIG_NAME).write_text(template.substitute(dates), encoding="utf-8")
