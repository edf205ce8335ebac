"""Other monitors, each in an environment of its own: they are not dependencies, and their pins conflict with ours."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
REQUIREMENTS = {
    "evidently": ["evidently==0.7.23", "pandas<3", "pyarrow"],
    "nannyml": ["nannyml==0.13.1", "statsmodels"],
}


@cache
def command(name, environments):
    """The command that runs a peer. Builds its environment, in the folder `environments`, on first use."""
    os.environ.update(DO_NOT_TRACK="1", NML_DISABLE_USAGE_LOGGING="1")
    folder, uv = environments / name, shutil.which("uv") or ROOT / ".tools/bin/uv"
    if not folder.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", "3.11", folder], check=True)
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *REQUIREMENTS[name]]
    subprocess.run(install, check=True)
    return [folder / "bin/python", Path(__file__).with_name(f"run_{name}.py")]
