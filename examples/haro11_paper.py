"""The analysis of Sirressi et al. 2022 in one run, on three simulated knots.

    python examples/haro11_paper.py DIR

It goes from raw-format files to the equivalents of the paper's tables 2 to 6, its figures and a report.
The target files are in haro11_targets/. A rerun keeps the files and results that it finds up to date.
"""

import argparse
import shutil
import sys
from pathlib import Path

from haro11_simulate import write_raw_files

import popsynth
from popsynth.workflow.layout import Outcome, side_by_side
from popsynth.workflow.markup import as_latex, as_text

FEEDBACK = ("q_h", "p_wind", "p_sn", "e_wind", "e_sn")
TABLES = {
    "2: redshift, line width and neutral hydrogen": ["redshift.z", "redshift.fwhm", "lya.log_nhi"],
    "3: stellar populations": [
        *(f"stars.pop?.{key}" for key in ("age", "metallicity", "mass", "ebv")),
        "stars.chi2",
        "stars.dof",
    ],
    "4: feedback of the stars and of the clusters": [
        f"{prefix}feedback.{key}" for key in FEEDBACK for prefix in ("", "clusters.")
    ],
    "5: ionised gas": [
        *(f"gas.{part}.{key}" for part in ("narrow", "broad") for key in ("velocity", "sigma", "ebv", "n_e")),
        "outflow.mass",
        *(f"gas.total.{key}" for key in ("ebv", "n_e", "l_halpha", "q_h", "sfr")),
    ],
    "6: outflows": [
        f"outflow.{key}"
        for key in ("v_max", "dynamical_time", "mass_rate", "momentum_rate", "power", "energy")
    ],
}


def main(folder: Path, jobs: int | None, figures: bool) -> None:
    if not (folder / "raw").exists():
        write_raw_files(folder / "raw")
    for target in (Path(__file__).parent / "haro11_targets").iterdir():
        if not (folder / target.name).exists():
            shutil.copy(target, folder)

    # The same as: popsynth batch DIR/*.toml -o DIR/results --overwrite
    summary = popsynth.batch(folder.glob("*.toml"), folder / "results", jobs=jobs, overwrite=True)
    if any(summary["reason"]):
        sys.exit("\n".join(summary["reason"]))
    results = {
        stem: popsynth.read_result(folder / "results" / f"{stem}.h5") for stem in sorted(summary["target"])
    }

    print("All data are simulated.")
    for title, names in TABLES.items():
        (table,) = side_by_side([Outcome.of(result).keeping(names) for result in results.values()])
        print(f"\nTable {title}\n{as_text(table)}")
        (folder / f"table{title[0]}.tex").write_text(as_latex(table), "utf-8")
    popsynth.report(results.values(), folder / "report.html", figures=figures, overwrite=True)
    for stem, result in results.items() if figures else ():
        popsynth.plot(result, folder / "figures" / stem, overwrite=True)
    print(f"\nThe results, LaTeX tables and report.html are in {folder}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, help="cores to use; all by default")
    parser.add_argument("--no-figures", action="store_true")
    options = parser.parse_args()
    main(options.folder, options.jobs, not options.no_figures)
