"""Fit every real spectrum of the test data with the default masks, beside the published values."""

import argparse
from pathlib import Path

from real_spectra import targets

import popsynth
from popsynth import Result

REFERENCES = {
    "J0036-3333": "E 0.117",
    "J0337-0502": "E 0.000",
    "J0808+3948": "E 0.148; 3.1 Myr",
    "J0934+5514": "E 0.000; 21.23, Milky Way 20.47",
    "J1044+0353": "E 0.270",
    "J1157+3220": "E 0.143",
    "J1225+6109": "E 0.185",
    "J1429+0643": "E 0.123",
    "Pox 186": "E 0.15; 2.0 ± 0.9 Myr",
    "CDFS017345": "E 0.048; 5.5 ± 3.9 Myr",
    "Q1313+1441": "21.3 ± 0.1",
}
# Closer to the usual FUV fits of the literature: ages to 40 Myr behind one screen, on the native FUV scale.
LIKE_REFERENCES = {
    "populations": [{"age": [1, 4]}, {"age": [4, 10], "ebv": "pop1"}, {"age": [10, 40], "ebv": "pop1"}],
    "method": "sirressi2022",
    "attenuation": "reddy16",
    "uv_scale": "native",
    "errors": "none",
}
QUASAR = "Q1313+1441"
WITHOUT_LYA = ("M83-8", "CDFS017345")  # already rectified; Lyα masked by its authors


def short(result: Result, name: str, digits: int = 2) -> str:
    if name not in result or result[name].summary()["best"] is None:
        return ""
    estimate = result[name]
    if estimate.limit:
        return f"< {estimate.best:.{digits}f}"
    error = f" ± {(estimate.high - estimate.low) / 2:.{digits}f}" if estimate.samples.size else ""
    return f"{estimate.best:.{digits}f}{error}"


def stars(result: Result) -> str:
    if "stars.chi2" not in result:
        return " | | |"
    ages = [short(result, f"stars.{name}", 1) for name in ("pop1.age", "light_weighted_age")]
    chi2 = result["stars.chi2"].best / result["stars.dof"].best
    return " | ".join([f"{chi2:.2f}", *ages, short(result, "stars.light_weighted_ebv", 3)])


def posterior(result: Result) -> str:
    """The light-weighted age and E(B−V), the models' error, and any flags."""
    age, ebv = result["stars.light_weighted_age"], result["stars.light_weighted_ebv"]
    cells = [f"{x.median:.{n}f} ({x.low:.{n}f}–{x.high:.{n}f})" for x, n in ((age, 1), (ebv, 2))]
    flags = " ".join(name.rpartition(".")[2] for name in result.flags)
    return " | ".join([*cells, f"{result['stars.spectrum1.model_error'].best:.0%}", flags])


def compare_seeds(keys: dict, seeds: int = 6) -> None:
    """The largest difference of any median between two seeds, over the width of its 68% interval."""
    first, *others = (popsynth.run(popsynth.Target(**keys, seed=seed, stars={})) for seed in range(seeds))
    spread = {name: e for name, e in first.estimates.items() if e.samples.size and e.high > e.low}
    for seed, other in enumerate(others, start=1):
        shifts = {name: abs(other[name].median - e.median) / (e.high - e.low) for name, e in spread.items()}
        worst = max(shifts, key=shifts.__getitem__)
        print(f"Seeds 0 and {seed}: at most {shifts[worst]:.3f} of {len(shifts)} intervals, in {worst}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--figures", type=Path, help="a folder for each object's figures")
    arguments, with_lya = parser.parse_args(), []
    heading = "χ²/dof | Youngest, Myr | Light-weighted, Myr | E(B−V)"
    print("| Object | Age, Myr | E(B−V) | Model error | Flags | WR EW, Å | One screen | Reference |")
    print(f"{'|---' * 8}|")
    for name, keys in targets().items():
        if arguments.names and name not in arguments.names:
            continue
        analyses = {} if name == QUASAR else {"stars": {}, "wolf_rayet": {}}
        runs = {}
        if analyses:
            runs["masked"] = result = popsynth.run(popsynth.Target(name=name, **keys, **analyses))
            bump = short(result, "wolf_rayet.heii_1640.ew", 1) or short(result, "wolf_rayet.blue_bump.ew", 1)
            alike = ""
            if name in REFERENCES:
                other = popsynth.run(popsynth.Target(name=name, **keys, stars=LIKE_REFERENCES))
                _, _, age, ebv = stars(other).split(" | ")
                alike = f"E {ebv}; {age} Myr"
            cells = name, posterior(result), bump, alike, REFERENCES.get(name, "")
            print(f"| {' | '.join(cells)} |", flush=True)
        if name == QUASAR or (name not in WITHOUT_LYA and result.meta["spectrum1"]["range_aa"][0] < 1300):
            runs["rectified"] = result = popsynth.run(popsynth.Target(name=name, **keys, **analyses, lya={}))
            cells = [short(result, f"lya.{key}") for key in ("log_nhi", "log_nhi_mw", "covering_fraction")]
            with_lya.append(
                f"| {name} | {' | '.join(cells)} | {short(result, 'lya.ew', 1)} | {stars(result)} |"
            )
        for label, result in runs.items() if arguments.figures else ():
            popsynth.plot(result, arguments.figures / name / label, overwrite=True)
    print(f"\n| With [lya] | log N(HI) | Milky Way | Covering | Lyα EW, Å | {heading} |\n{'|---' * 9}|")
    print("\n".join(with_lya), end="\n\n")
    compare_seeds(targets()["Haro 11 C"])


if __name__ == "__main__":
    main()
