"""Writing files so that an interruption loses nothing, and fingerprinting inputs."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from popsynth.core.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, overwrite: bool) -> Path:
    """Refuse an output that would replace something. Call it before long work, too."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Give a file name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: already exists. Choose another name, or overwrite it (--overwrite).")
    return path


@contextmanager
def atomic_output(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` only once it is whole and on the disk."""
    path = check_output(path, overwrite)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(check_output(path, overwrite))
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path}: cannot be written ({cause}). Check the folder and its space.") from error


def checksum(path: PathLike) -> str:
    """The SHA-256 of a file."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
