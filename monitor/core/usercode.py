"""Load and call a function or class that the configuration names. The configuration is trusted as code is."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from monitor.core.errors import InputError


def _run_file(path: Path) -> tuple[Any, list[Path]]:
    """Run a file as a module that may import the modules beside it. Gives the module, and the files of them all.

    They leave sys.modules afterwards: two models may each have a network.py, and an export must carry their code.
    """
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module, known = importlib.util.module_from_spec(spec), set(sys.modules)
    # A dataclass looks for its module. But a file named xgboost.py must still get the library when it imports that.
    namesake = PathFinder.find_spec(path.stem)
    if not (namesake and namesake.origin) or Path(namesake.origin).resolve() == path:
        sys.modules.setdefault(path.stem, module)
    sys.path.append(str(path.parent))
    files = set[Path]()
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(path.parent))
        for name in set(sys.modules) - known:
            beside = path.parent / name.partition(".")[0]
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if file and Path(file).with_suffix("").is_relative_to(beside):
                files.add(Path(file))
                del sys.modules[name]
    return module, [path, *sorted(files - {path}, key=Path.as_posix)]


def _import(name: str) -> tuple[Any, list[Path]]:
    module = importlib.import_module(name)
    file = Path(getattr(module, "__file__", None) or "")
    return module, [file] if file.is_file() else []


def load_with_digest(reference: str, folder: Path) -> tuple[Any, str | None]:
    """The object, and the SHA-256 of its code: its module's file, and those that a .py file imports from beside it."""
    place, _, name = reference.rpartition(":" if ":" in reference else ".")
    try:
        module, files = _run_file((folder / place).resolve()) if place.endswith(".py") else _import(place)
        code = b"\0".join(file.read_bytes() for file in files)
        return getattr(module, name), hashlib.sha256(code).hexdigest() if files else None
    except (ImportError, AttributeError, OSError, SyntaxError) as error:
        raise InputError(f"'{reference}' cannot be loaded: {error}") from None


def load_object(reference: str, folder: Path) -> Any:
    """From "file.py:name", "package.module:name" or "package.module.Name"."""
    return load_with_digest(reference, folder)[0]


def parameters_of(function: Callable[..., Any], name: str) -> set[str]:
    """The names of the arguments that it takes."""
    try:
        return set(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not a function.") from None
