"""Pool word vectors in three ways, deploy one, audit it through a drift, and refit it. Synthetic unless --vaers."""

import argparse
import json
import re
import shutil
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
from scipy.special import expit

from examples import icu, swem
from examples.cycle import driftrounds, save_model

TIME, TEXT, LABEL = "RECVDATE", "SYMPTOM_TEXT", "ER_VISIT"
CONFIG = """[models.notes]
source = "notes.parquet"
time = "RECVDATE"
text = ["SYMPTOM_TEXT"]
label = "ER_VISIT"
label_delay = "0d"
window = "year"
training = {{ start = {first}-01-01, end = {last}-12-31 }}
reference = {{ start = {reference}-01-01, end = {reference}-12-31 }}
artifact = "{artifact}"
artifact_sha256 = "{artifact_sha256}"
threshold = {threshold:.2f}
shadows = {shadows}
# With room for every row of training, so that the baseline learns from the same ones.
updates = {{ train = "swem.py:{pooling}", max_rows = {rows} }}

"""


def synthetic(rng, count=7500):
    """Five years of made-up notes. In the fourth, "anaphylaxis" takes over from "collapse" as the grave word."""
    time = pd.date_range("2020-01-01", "2024-12-31", count).normalize()
    plain = ["fever", "rash", "pain", "swelling", "arm", "mild", "after", "dose", "collapse", "anaphylaxis", "seizure"]
    notes = pd.Series([" ".join(rng.choice(plain, length)) for length in rng.integers(3, 10, count)])
    grave = np.where(time.year < 2023, notes.str.contains("collapse"), notes.str.contains("anaphylaxis"))
    risk = expit(2 * grave + 1.5 * notes.str.contains("seizure") - 2.5)
    return pd.DataFrame({TIME: time, TEXT: notes, LABEL: rng.random(count) < risk})


def vaers(folder):
    frame = pd.concat(pd.read_csv(file, encoding="cp1252", dtype=str) for file in sorted(folder.glob("*.csv*")))
    time = pd.to_datetime(frame[TIME], format="%m/%d/%Y")
    return pd.DataFrame({TIME: time, TEXT: frame[TEXT], LABEL: frame[LABEL] == "Y"}).reset_index(drop=True)


def run(frame, folder, reference, drift):
    """Train on the years before `reference`, audit to the end of `drift`, refit, and return every year's audit."""
    year, config = frame[TIME].dt.year, folder / "driftrounds.toml"
    past = frame[year < reference]
    weights, patients = np.ones(len(past)), np.arange(len(past))
    models = {name: train(past[[TEXT]], past[LABEL], weights, patients) for name, train in swem.POOLINGS.items()}
    frame = frame.assign(**{name: score(frame) for name, score in models.items()})
    pooling = min(models, key=lambda name: models[name].validation_loss)
    print(f"Deploying the pooling with the least validation loss: {pooling}")

    cloudpickle.register_pickle_by_value(swem)
    shutil.copy(swem.__file__, folder)
    settings = save_model(models.pop(pooling), folder) | {"threshold": past[LABEL].mean(), "rows": len(past)}
    settings |= {"first": year.min(), "last": reference - 1, "reference": reference}
    config.write_text(CONFIG.format(pooling=pooling, shadows=list(models), **settings))
    icu.save(frame[year <= drift], folder, "notes")
    trials = json.loads(driftrounds("audit", config, "--json"))["audits"][-1]["study"]["trials"]
    print(driftrounds("audit", config))
    # The best refit, even where another kind of model is advised. Without --candidate, the advice is exported.
    refit = next(trial["candidate"] for trial in trials if trial["action"] == "refit")
    driftrounds("export", config, "--model", "notes", "--candidate", refit, "--out", folder / "update")

    version = (folder / "update/version.toml").read_text()
    config.write_text(config.read_text() + re.sub(r"(?m)^since = .*", f"since = {drift + 1}-01-01", version))
    icu.save(frame, folder, "notes")
    return json.loads(driftrounds("audit", config, "--json"))["audits"]


def comparisons(audits):
    """The deployed model against each other one: DeLong's test, and McNemar's on recall when both flag as many."""
    for audit in audits:
        for other in (comparison for comparison in audit["comparisons"] if comparison["shadow"]):
            recall = other["at_equal_flags"]["recall"]
            yield {
                "year": audit["window"]["start"][:4],
                "advice": audit["recommendation"]["action"],
                "AUROC": audit["metrics"]["auroc"]["value"],
                "other": other["candidate"],
                "its AUROC": other["metrics"]["auroc"]["value"],
                "DeLong p": other["differences"]["auroc"]["p"],
                "found by deployed only": recall["baseline_only"],
                "by other only": recall["candidate_only"],
                "McNemar p": recall["p"],
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vaers", type=Path, help="a folder of VAERS data files, from 1990 to 2001 or later")
    chosen = icu.arguments(parser)
    chosen.folder.mkdir(parents=True, exist_ok=True)
    if chosen.vaers:
        audits = run(vaers(chosen.vaers), chosen.folder, reference=1993, drift=2000)
    else:
        audits = run(synthetic(np.random.default_rng(chosen.seed)), chosen.folder, reference=2022, drift=2023)
    print(pd.DataFrame(comparisons(audits)).to_string(index=False, float_format="{:.3g}".format))
