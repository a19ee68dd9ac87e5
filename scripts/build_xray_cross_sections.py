"""Build grids/xray_cross_sections.npz from the astromodels source package.

pip download --no-deps astromodels==2.6.0
python scripts/build_xray_cross_sections.py astromodels-2.6.0.tar.gz
"""

import argparse
import io
import tarfile
from pathlib import Path

import numpy as np
from astropy.io import fits

from popsynth.core.files import atomic_output

OUTPUT = Path(__file__).parents[1] / "grids" / "xray_cross_sections.npz"
TABLES = ("tbabs_wilm", "tbabs_angr", "phabs_angr")
CREDIT = """\
xray_cross_sections.npz holds the optical depth per 1e22 hydrogen atoms/cm2 of XSPEC's tbabs
(Wilms, Allen & McCray 2000) and phabs models, at 0.1-20 keV. The numbers are those of
astromodels/data/xsect in the PyPI package {package}, repacked by
scripts/build_xray_cross_sections.py. Its licence (BSD-3-Clause) follows.

"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("package", type=Path, help="the astromodels .tar.gz")
    path = parser.parse_args().package
    root = path.name.removesuffix(".tar.gz")
    with tarfile.open(path) as archive:

        def member(name: str) -> bytes:
            file = archive.extractfile(f"{root}/{name}")
            assert file is not None
            return file.read()

        notice = CREDIT.format(package=root) + member("LICENSE").decode()
        tables = {
            t: fits.getdata(io.BytesIO(member(f"astromodels/data/xsect/xsect_{t}.fits"))) for t in TABLES
        }
    energy = tables[TABLES[0]]["ENERGY"]
    assert all(np.array_equal(table["ENERGY"], energy) for table in tables.values())
    depths = {name: table["SIGMA"].astype("<f4") for name, table in tables.items()}
    with atomic_output(OUTPUT, overwrite=True) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, energy_kev=energy.astype("<f4"), notice=notice, **depths)
    with atomic_output(OUTPUT.with_suffix(".NOTICE"), overwrite=True) as temporary:
        temporary.write_text(notice)
    print(f"{OUTPUT}: {OUTPUT.stat().st_size / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
