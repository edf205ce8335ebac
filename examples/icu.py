"""What the examples share: two years of stays, of which the first is the reference, and the files' layout."""

import argparse
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from monitor.config.values import toml_value

START, CHANGE = pd.Timestamp("2022-01-01"), pd.Timestamp("2023-07-01")
TWINS = {"stable": False, "drifted": True}
COMMON = {
    "time": "time",
    "reference": {"start": date(2022, 1, 1), "end": date(2022, 12, 31)},
    "window": "quarter",
    "label_delay": "30d",
}


def stays(rng, count, drifted):
    """The stays, and which of them come after the change."""
    time = START + pd.to_timedelta(np.sort(rng.integers(0, 727 * 24, count)), "h")
    frame = pd.DataFrame({"stay": np.arange(count) + 200_000, "time": time, "sex": rng.choice(["F", "M"], count)})
    return frame, np.asarray(time >= CHANGE) & drifted


def draw_classes(rng, probabilities):
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


def save(frame, folder, name):
    frame.to_parquet(folder / f"{name}.parquet")
    return f"{name}.parquet"


def write(build, folder, seed=0):
    """`build` writes one twin's files, and returns its models' settings by name."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["# Synthetic data: no real patient is in these files."]
    for twin, drifted in TWINS.items():
        for name, settings in build(np.random.default_rng(seed), folder, twin, drifted).items():
            lines += [f"\n[models.{name}]", *(f"{key} = {toml_value(v)}" for key, v in (settings | COMMON).items())]
    (folder / "driftrounds.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / "driftrounds.toml"


def arguments(parser):
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    if chosen.folder.exists() and any(chosen.folder.iterdir()):
        parser.error(f"{chosen.folder} is not empty")
    return chosen


def main(build, about):
    chosen = arguments(argparse.ArgumentParser(description=about))
    print(f"driftrounds audit {write(build, chosen.folder, chosen.seed)}")
