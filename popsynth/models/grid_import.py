"""Making a Grid from the output of whichever synthesis code wrote some files."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from popsynth.core.errors import InputError
from popsynth.core.files import PathLike
from popsynth.models.grid import Grid


def import_grid(paths: PathLike | Iterable[PathLike], name: str = "imported") -> Grid:
    """A grid from the files or folders of one code: Starburst99, pySB99, BPASS or Yggdrasil.

    A folder that holds no models itself stands for its subfolders.
    """
    from popsynth.models import bpass, pysb99, starburst99, starburst99_files, yggdrasil

    # code: (whether a file is one of its, the reader)
    codes: dict[str, tuple[Callable[[Path], object], Callable[[list[Path], str], Grid]]] = {
        "Starburst99": (
            lambda f: starburst99_files.FILE_NAME.fullmatch(f.name),
            starburst99.read_starburst99,
        ),
        "pySB99": (lambda f: pysb99.FILE_NAME.fullmatch(f.name), pysb99.read_pysb99),
        "BPASS": (lambda f: bpass.FILE_NAME.fullmatch(f.name), bpass.read_bpass),
        "Yggdrasil": (yggdrasil.is_yggdrasil, yggdrasil.import_yggdrasil),
    }

    def models_in(path: Path) -> dict[str, list[Path]]:
        files = [file for file in _contents(path) if file.is_file()] if path.is_dir() else [path]
        for code, (recognises, _) in codes.items():
            if own := [file for file in files if recognises(file)]:
                return {code: own if code == "Yggdrasil" else [path]}
        return {}

    found: dict[str, list[Path]] = {}
    given = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    for path in given:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        groups = [models_in(path)]
        if not groups[0] and path.is_dir():
            groups = [models_in(folder) for folder in _contents(path) if folder.is_dir()]
        if path.is_dir() and not any(groups):  # other files are passed over, as a shell's * picks them up
            raise InputError(f"{path}: holds no output of {', '.join(codes)}. Give a folder that does.")
        for group in groups:
            for code, members in group.items():
                found.setdefault(code, []).extend(members)
    if len(found) != 1:
        problem = f"mixes {' and '.join(found)}" if found else f"is not the output of {', '.join(codes)}"
        raise InputError(
            f"{', '.join(map(str, given[:3]))}: {problem}. Give one code's files, under their original names."
        )
    ((code, members),) = found.items()
    return codes[code][1](members, name)


def _contents(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}). Check its permissions.") from error
