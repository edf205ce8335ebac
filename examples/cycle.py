"""Train a network, deploy it, audit it, and deploy the update that is advised.

The first hospital's first year is for training, and its second is the reference. Each hospital's third year is audited.
If there are later years, the update goes live with them.
"""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd

from examples import icu, networks, stays
from monitor.config import parse_model
from monitor.config.values import toml_key, toml_value
from monitor.core.rows import hash_texts
from monitor.prepare.joins.measurements import Measurements


def driftrounds(*arguments):
    print("$ driftrounds", *arguments, flush=True)
    command = [sys.executable, "-m", "monitor", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def sequence_builder(settings, folder):
    """A function from rows to the sequences that an audit builds for them."""
    (version,) = parse_model("model", settings | {"source": "rows", "artifact": "model"}, folder).versions
    table = Measurements(version.inputs.measurements, version.source)
    return lambda rows: table.sequences(hash_texts(rows["stay"].astype(str).to_numpy(object)), rows["time"].to_numpy())


def save_model(model, folder):
    """ONNX as it is, and a function as a pickle that holds its code."""
    cloudpickle.register_pickle_by_value(networks)
    name, content = ("model.onnx", model) if isinstance(model, bytes) else ("model.pickle", cloudpickle.dumps(model))
    (folder / name).write_bytes(content)
    return {"artifact": name, "artifact_sha256": hashlib.sha256(content).hexdigest()}


def deploy(network, outcome, tables, folder):
    """Train on the first year and write the configuration. Returns each hospital's rows, and the first year."""
    rows, label, settings = stays.predictions(outcome, *tables)
    year, measurements = rows["time"].dt.year, tables[2]
    first, at_home = int(year.min()), rows["hospital"] == rows["hospital"][rows["time"].idxmin()]
    training = rows[at_home & (year == first)]
    measured = measurements[measurements["stay"].isin(training["stay"])].groupby("variable")["stay"].nunique()
    settings |= {"time": "time", "stay": "stay", "numeric": networks.STATIC, "window": "year", "label_delay": "30d"}
    for offset, period in enumerate(["training", "reference"]):
        settings[period] = {"start": date(first + offset, 1, 1), "end": date(first + offset, 12, 31)}
    settings["measurements"] = {
        "source": icu.save(measurements, folder, "measurements"),
        **{column: column for column in ("time", "variable", "value")},
        "variables": list(measured.index[measured >= training["stay"].nunique() / 4]),
        "look_back": "24h",
    }

    sequences, head = sequence_builder(settings, folder), "_hourly" * (outcome == "hourly")
    data = training, training[label], sequences(training), np.ones(len(training)), training["stay"].factorize()[0]
    settings |= save_model(getattr(networks, network + head)(*data), folder)
    if outcome in ("hourly", "binary"):
        settings["threshold"] = round(2 * float(training[label].mean()), 3)
        if network == "vrnn":  # As a shadow, the plainer network is compared with it on the same rows.
            shadow = getattr(networks, "recurrent" + head)(*data)
            batches = (batch for _, batch in rows.groupby(rows.index // 4096))
            rows["last_value"] = np.concatenate([shadow(batch, sequences(batch))[:, 0] for batch in batches])
            settings["shadows"] = ["last_value"]
    # With max_rows, the linear baseline is fitted on all the rows that the network had.
    settings["updates"] = {"train": f"networks.py:{network}{head}", "max_trainings": 4, "max_rows": len(training)}
    shutil.copy(networks.__file__, folder)

    lines, logs = [], {}
    for hospital in rows.loc[year == first + 2, "hospital"].sort_values().unique():
        logs[hospital] = rows[np.where(year < first + 2, at_home, rows["hospital"] == hospital)]
        keys = settings | {"source": f"{hospital}.parquet"}
        lines += [f"[models.{toml_key(hospital)}]", *(f"{key} = {toml_value(v)}" for key, v in keys.items()), ""]
    (folder / "driftrounds.toml").write_text("\n".join(lines), encoding="utf-8")
    return logs, first


def audit(logs, last_year, folder):
    """Deliver the rows up to the end of a year, audit them, and return each hospital's latest audit."""
    for hospital, rows in logs.items():
        icu.save(rows[rows["time"].dt.year <= last_year], folder, hospital)
    printed = driftrounds("audit", folder / "driftrounds.toml", "--json")
    (folder / f"audit_{last_year}.json").write_text(printed, encoding="utf-8")
    audits = {record["model"]: record for record in json.loads(printed)["audits"] if record["labelled"]}
    for hospital, latest_audit in audits.items():
        metric, advice = "auroc" if latest_audit["task"] == "binary" else "macro_auroc", latest_audit["recommendation"]
        print(f"{hospital}, version {latest_audit['version']}: {metric} {latest_audit['metrics'][metric]['value']:.3f}")
        for other in (other for other in latest_audit["comparisons"] if other["shadow"]):
            print(f"  {other['candidate']}: {other['metrics'][metric]['value']:.3f}")
        print(f"  {advice['action']}: {advice['reason']}")
    return audits


def run(network, outcome, tables, folder):
    logs, first = deploy(network, outcome, tables, folder)
    config, audits = folder / "driftrounds.toml", audit(logs, first + 2, folder)
    last = max(rows["time"].max().year for rows in logs.values())
    advised = [hospital for hospital, latest_audit in audits.items() if latest_audit["recommendation"]["candidate"]]
    for hospital in advised:
        driftrounds("export", config, "--model", hospital, "--out", folder / f"update_{hospital}")
        version = (folder / f"update_{hospital}" / "version.toml").read_text(encoding="utf-8")
        if last > first + 2:
            with config.open("a", encoding="utf-8") as file:
                file.write("\n" + re.sub(r"(?m)^since = .*", f"since = {first + 3}-01-01", version))
    if last > first + 2:
        audit(logs, last, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", choices=["sand", "vrnn", "recurrent"], default="sand")
    parser.add_argument("--outcome", choices=["binary", "hourly", "ordinal", "multilabel"], default="binary")
    parser.add_argument("--tables", type=Path, help="a folder of stays, events and measurements; else synthetic ones")
    chosen = icu.arguments(parser)
    if chosen.tables:
        tables = [pd.read_parquet(chosen.tables / f"{name}.parquet") for name in ("stays", "events", "measurements")]
    else:
        tables = stays.synthetic(np.random.default_rng(chosen.seed))
    chosen.folder.mkdir(parents=True, exist_ok=True)
    run(chosen.network, chosen.outcome, tables, chosen.folder.resolve())
