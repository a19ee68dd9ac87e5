"""Make the two environments that bound what popsynth supports, and print how to test in each.

`oldest` has the lower bound of every dependency in pyproject.toml; `newest` has the latest releases.
It needs uv, which finds each Python by version; give a path instead if it cannot.
"""

import argparse
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def make(folder: Path, python: str, resolution: str) -> None:
    """Install the checkout and its test tools in a new environment."""
    subprocess.run(["uv", "venv", "--quiet", "--clear", "--python", python, folder], check=True)
    install = ["uv", "pip", "install", "--quiet", "--python", folder, "--resolution", resolution]
    subprocess.run([*install, "--editable", f"{ROOT}[test]"], check=True)
    # Two versions of numba would keep replacing each other's kernels in the checkout.
    print(f"NUMBA_CACHE_DIR={folder / 'numba'} {folder / 'bin' / 'python'} -m pytest -n 2")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", default=ROOT / ".venv", help="makes PREFIX-oldest and PREFIX-newest")
    parser.add_argument("--oldest-python", default="3.11")
    parser.add_argument("--newest-python", default="3.14")
    options = parser.parse_args()
    make(Path(f"{options.prefix}-oldest"), options.oldest_python, "lowest-direct")
    make(Path(f"{options.prefix}-newest"), options.newest_python, "highest")
