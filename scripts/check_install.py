"""Install the last commit outside the checkout, from a wheel and from a git URL, and run the demo in each.

The wheel's install is made read-only. It also times `popsynth --help`, the first run with its compilation,
and later runs, in CPU seconds. The dependencies are those of the Python that runs this; it needs git, and
POSIX. Root can write anywhere, so root makes the timed runs as "nobody", who needs access to this Python.
"""

import os
import resource
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
URL = f"git+{ROOT.as_uri()}"


def install(folder: Path, source: str | Path) -> Path:
    """Make an environment that borrows this one's dependencies, and return its `popsynth` command."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-deps", source], check=True)
    (next(folder.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/popsynth"


def timed(home: Path, *command: str | Path) -> tuple[float, float, str]:
    """The CPU and wall seconds of a command run by a user with that home, and what it said on stderr."""
    before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    user = "nobody" if os.geteuid() == 0 else None
    done = subprocess.run(
        command, cwd=home, env={"HOME": str(home)}, user=user, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return (
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before,
        time.perf_counter() - start,
        done.stderr,
    )


def main(scratch: Path) -> None:
    scratch.chmod(0o755)
    home = scratch / "home"
    home.mkdir()
    home.chmod(0o777)
    from_git = install(scratch / "git", URL)
    # As this user, which also leaves the dependencies' bytecode for the timed runs.
    subprocess.run([from_git, "demo"], cwd=scratch, check=True, capture_output=True)
    print(
        f"From the git URL, the demo left: {' '.join(sorted(path.name for path in scratch.glob('demo/*')))}"
    )
    build = [from_git.with_name("pip"), "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, URL]
    subprocess.run(build, check=True)
    wheel = next(scratch.glob("*.whl"))
    from_wheel = install(scratch / "wheel", wheel)
    subprocess.run(["chmod", "-R", "a-w", scratch / "wheel"], check=True)
    print(f"Python {sys.version.split()[0]}; the wheel is {wheel.stat().st_size / 1e6:.1f} MB")

    cpu, wall, _ = min(timed(home, from_wheel, "--help") for _ in range(5))
    print(f"popsynth --help: {cpu:.2f} s CPU, {wall:.2f} s wall")
    timed(home, from_wheel.with_name("python"), "-c", "import matplotlib.figure")  # builds its font list
    runs = [timed(home, from_wheel, "demo", "-o", folder) for folder in ("first", "second")]
    for label, (cpu, _, said) in zip(("first", "second"), runs, strict=True):
        print(f"Read-only wheel, {label} demo: {cpu:.1f} s CPU; compilation announced: {'compiling' in said}")
    cached = len(list(home.rglob("*.nbi")))
    print(f"Compilation: {runs[0][0] - runs[1][0]:.1f} s CPU; {cached} kernels cached in the user's home")
    print(f"popsynth fit, with errors: {timed(home, from_wheel, 'fit', 'first/target.toml')[0]:.1f} s CPU")
    print(f"popsynth show: {timed(home, from_wheel, 'show', 'first/result.h5')[0]:.1f} s CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
