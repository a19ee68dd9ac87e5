"""Running the analyses that a target asks for, in order."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, so that the limit on threads covers it.
from threadpoolctl import threadpool_limits

from popsynth.core.errors import InputError
from popsynth.core.files import PathLike, check_output
from popsynth.core.result import Result
from popsynth.workflow import provenance
from popsynth.workflow.state import RunState
from popsynth.workflow.target import ANALYSES, Target
from popsynth.workflow.target_file import read_target


def run(target: Target | PathLike, output: PathLike | None = None, *, overwrite: bool = False) -> Result:
    """Run each analysis that has a table in `target`, and save the result to `output` if that is given.

    `target` is a Target or the path of a target file. An existing `output` is refused before any work.
    """
    if not isinstance(target, Target):
        target = read_target(target)
    if not any(getattr(target, table, None) for table in ANALYSES) and target.redshift != "auto":
        raise InputError(f"{target.name}: asks for no analysis. Add a table, such as [stars] or [outflow].")
    if output is not None:
        provenance.protect_inputs(output, [*target._files, *provenance.named_files(target)])
        check_output(output, overwrite)
    record = provenance.describe(target)
    with threadpool_limits(1):  # the same sums in the same order, alone and in a batch
        state = load(target)
        for table in ANALYSES:
            if settings := getattr(target, table, None):
                extra = [getattr(target, "stars", None)] if table == "lya" else []
                found = _step(table).run(settings, state, *extra)
                state.result |= found
        if find_spec("popsynth.workflow.steps.budget"):
            state.result |= _step("budget").run(state)
    record["inputs"] = provenance.checksums(state.files_read, Path(record["folder"])) | record["inputs"]
    result = state.result | Result(meta={"run": record | {"redshift": state.redshift}})
    if output is not None:
        provenance.protect_inputs(output, state.files_read)
        result.write(output, overwrite)
    return result


def load(target: Target) -> RunState:
    """Read the spectra, and settle the redshift."""
    given = target.redshift if isinstance(target.redshift, float) else None
    state = RunState(
        target.name, given or 0.0, target.distance, target.ebv_mw, target.magnification, target.seed
    )
    for index, settings in enumerate(getattr(target, "spectrum", ())):
        spectrum, found = _step("spectrum").load(settings, redshift=given, ebv_mw=target.ebv_mw, index=index)
        state.spectra.append(spectrum)
        state.result |= found
    return state


def _step(table: str) -> Any:
    return import_module(f"popsynth.workflow.steps.{table}")
