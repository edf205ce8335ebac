"""Load a function or class that the configuration names. The configuration is trusted as code is."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from monitor.core.errors import InputError


def load_object(reference: str, folder: Path) -> Any:
    """From "file.py:name", "package.module:name" or "package.module.Name"."""
    place, _, name = reference.rpartition(":" if ":" in reference else ".")
    try:
        if not place.endswith(".py"):
            return getattr(importlib.import_module(place), name)
        spec = importlib.util.spec_from_file_location(Path(place).stem, folder / place)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, name)
    except (ImportError, AttributeError, OSError, SyntaxError) as error:
        raise InputError(f"'{reference}' cannot be loaded: {error}") from None
