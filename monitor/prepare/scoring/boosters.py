"""The categories that LightGBM and XGBoost were fitted on. Both need them back, in pandas' category type."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from monitor.core.errors import InputError


def column_named(name: str, columns: Sequence[str]) -> str:
    """The column that a model calls `name`: LightGBM replaces spaces, and a column transformer adds a prefix."""
    spelt = {column.replace(" ", "_"): column for column in columns} | {column: column for column in columns}
    return spelt.get(name) or spelt.get(name.partition("__")[2], name)


def _ungarbled(column: str, levels: pa.Array) -> list[Any]:
    """XGBoost (3.2) counts a level's characters as bytes, so from the first that is not ASCII its record is wrong."""
    if pa.types.is_string(levels.type) and not all(own.isascii() for own in levels.cast(pa.binary()).to_pylist()):
        raise InputError(
            f"The XGBoost model has categories of '{column}' that are not ASCII, and XGBoost does not keep their "
            "names whole. Fit it with an encoder before it, or with ASCII names, or score it through a function."
        )
    return list(levels.to_pylist())


def booster_categories(estimator: Any, columns: Sequence[str], categorical: Sequence[str]) -> dict[str, Any]:
    """Each category column's type. It is empty for any other kind of model."""
    found: dict[str, Any] = {}
    if levels := getattr(getattr(estimator, "booster_", None), "pandas_categorical", None):
        names = [column_named(name, columns) for name in estimator.booster_.feature_name()]
        chosen = [names[index] for index in estimator.booster_.params.get("categorical_column", [])]
        if len(chosen) != len(levels):  # Ordered categories are not among those.
            chosen = [name for name in names if name in categorical]
        found = dict(zip(chosen, levels, strict=True)) if len(chosen) == len(levels) else {}
    elif hasattr(estimator, "get_booster") and "c" in (estimator.get_booster().feature_types or []):
        booster = estimator.get_booster()
        stored = booster.get_categories(export_to_arrow=True) if hasattr(booster, "get_categories") else None
        if stored is None or stored.empty():
            if booster.feature_names is None:  # It was given codes, by an encoder before it.
                return {}
            raise InputError(
                "The XGBoost model does not hold its categories, so their codes cannot be known. Fit and run it with "
                "XGBoost 3.1 or later, or score it through a function."
            )
        own_levels = {column_named(name, columns): own for name, own in stored.to_arrow() if own is not None}
        found = {name: _ungarbled(name, own) for name, own in own_levels.items()}
    return {name: pd.CategoricalDtype(own) for name, own in found.items()}
