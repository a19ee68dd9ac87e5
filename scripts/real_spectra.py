"""The real spectra of the test data, as target settings."""

import os
from pathlib import Path
from typing import Any

from astropy import units as u
from astropy.io import fits

from popsynth import Spectrum
from popsynth.core.units import FLAM

DATA = Path(os.environ.get("POPSYNTH_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))

# The coadds are in the rest frame. These redshifts return their Milky Way lines to within 65 km/s of rest.
CLASSY = {
    "J0036-3333": 0.0206,
    "J0337-0502": 0.01352,
    "J0808+3948": 0.09123,
    "J0934+5514": 0.0025,
    "J1044+0353": 0.01287,
    "J1157+3220": 0.01097,
    "J1225+6109": 0.00234,
    "J1429+0643": 0.1735,
}


def _classy(name: str) -> dict[str, Any]:
    table, redshift = fits.getdata(DATA / f"fuv/classy/{name}_SB99fit.fits.gz", 1), CLASSY[name]
    wave, flux, error, norm = (
        table[column].ravel().astype(float) for column in ("wave", "flux", "err", "norm")
    )
    unit = norm[0] * 1e-15 * FLAM
    spectrum = Spectrum(wave * (1 + redshift) * u.AA, flux * unit, error * unit, name=name)
    distance = {"distance": "18 Mpc" if name == "J0934+5514" else "11 Mpc"} if redshift < 0.01 else {}
    return {"redshift": redshift, "spectrum": [{"path": spectrum, "instrument": "cos"}], **distance}


def _target(
    redshift: float, *files: Any, ebv_mw: float = 0, distance: str | None = None, **keys: Any
) -> dict:
    spectra = [{"path": [DATA / name for name in file.split()], **keys} for file in files]
    return {"redshift": redshift, "ebv_mw": ebv_mw, "distance": distance, "spectrum": spectra}


def targets() -> dict[str, dict[str, Any]]:
    """The keys of a Target for each object, without any analysis."""
    arms = "optical/{}_{}_f_w_e_flux_nearest.fits"
    isis = {"J0917": 0.30035, "J1152": 0.3419, "J1248": 0.26341}
    return {
        "Haro 11 C": _target(0.0206, "fuv/haro11_knot_c.txt.gz", ebv_mw=0.01, instrument="cos"),
        **{name: _classy(name) for name in CLASSY},
        "Pox 186": _target(
            0.0040705, "fuv/leid01010_x1dsum.fits fuv/le9701010_x1dsum.fits", ebv_mw=0.0385, distance="18 Mpc"
        ),
        "Mrk 209": _target(0.000932, "fuv/MRK209_cos_x1dsum.fits", distance="5 Mpc"),
        "M83-8": _target(0.0, "fuv/M83-8_preprocess.txt", distance="4.8 Mpc"),
        "CDFS017345": _target(3.6052, "fuv/CDFS017345.fits", good_flag=1),
        "Q1313+1441": _target(1.7941, "fuv/1313_UVB_1d.spec", fwhm="37 km/s"),
        "J1429 SDSS": _target(0.1736, "optical/J1429+0643_sdss_spec.fits"),
        "SHOC579 SDSS": _target(0.0472, "optical/SHOC579_SDSS_dr18.fits"),
        "SHOC579 MaNGA": _target(0.04719, "optical/SHOC579_MANGA38-35.txt"),
        **{
            n: _target(z, arms.format(n, "Blue"), arms.format(n, "Red"), medium="air")
            for n, z in isis.items()
        },
        "GP121903": _target(0.1953, "optical/gp121903_osiris.fits", medium="air"),
    }
