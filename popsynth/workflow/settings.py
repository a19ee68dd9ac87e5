"""The building blocks of the target file's tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from astropy import units as u
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from popsynth.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _RaisesInputError(ModelMetaclass):
    """Settings built in Python fail with the same message as those in a file."""

    def __call__(cls, **keys: Any) -> Any:
        try:
            return super().__call__(**keys)
        except ValidationError as error:
            raise InputError(f"{cls.__name__}: {explain(error, keys)}") from None


class Settings(BaseModel, metaclass=_RaisesInputError):
    """One table of the target file. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise ValueError(cls._unknown_key(key, known))
        return table

    @classmethod
    def _unknown_key(cls, key: str, known: list[str]) -> str:
        from popsynth.workflow.target import Target

        if cls is Target:
            return unknown_name("key", key, [*known, "extends"])
        if key in (*Target.model_fields, "extends"):
            return f"unknown key {key!r}. If it is meant for the whole target, move it above the first table."
        return unknown_name("key", key, known)


def explain(error: ValidationError, document: Any) -> str:
    """The most telling fault that validating `document` found, after the key that holds it."""
    faults = [(_follow(fault["loc"], document), fault) for fault in error.errors()]
    # Of the alternatives of a union, the one that got furthest is the one that the user meant.
    keys, fault = max(faults, key=lambda f: (f[1]["type"] == "value_error", len(f[0])))
    cause = fault["msg"].removeprefix("Value error, ").rstrip(".?")
    if fault["type"] == "missing" and isinstance(fault["loc"][-1], str):
        cause = f"the key {fault['loc'][-1]!r} is missing. Add it"
    elif fault["type"] != "value_error":
        cause = f"{cause.replace('Input should', 'should', 1)}, not {fault['input']!r:.60}"
    place = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    return f"{place}{': ' if place else ''}{cause}{'?' if fault['msg'].endswith('?') else '.'}"


def _follow(location: tuple[int | str, ...], document: Any) -> list[int | str]:
    """The parts of pydantic's location that are keys in the document, and not names of types."""
    keys = []
    for key in location:
        in_list = isinstance(document, list | tuple) and key in range(len(document))
        if in_list or (isinstance(document, dict) and key in document):
            keys.append(key)
            document = document[key]
    return keys


def leaves(value: Any) -> Iterator[Any]:
    """Every plain value in nested settings, dictionaries and lists."""
    if isinstance(value, Settings | dict):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


class FileText(str):
    """A text value that remembers the folder of the target file that it was written in."""

    folder: Path


def locate(value: str | Path) -> Path:
    """Where a path in a target file points. Call it in a "before" validator, on the value as it came."""
    return getattr(value, "folder", Path()) / Path(value).expanduser()


def with_unit(*units: str, positive: bool = True) -> AfterValidator:
    """Validate a `Quantity` field: `Annotated[Quantity, with_unit("pc")]`."""

    def parse(value: Any) -> u.Quantity:
        try:  # nobody means amperes by "0.8 A"
            quantity = u.Quantity(re.sub(r"(?<=\d) ?A$", " AA", value) if isinstance(value, str) else value)
        except (TypeError, ValueError):
            quantity = None
        if quantity is None or not (quantity.isscalar and quantity.unit.is_equivalent(tuple(units))):
            raise ValueError(f'give a number with a unit, such as "1.5 {units[0]}"')
        if not abs(quantity.value) < float("inf") or (positive and quantity.value <= 0):
            raise ValueError("give a finite, positive value" if positive else "give a finite value")
        return quantity

    return AfterValidator(parse)


def _existing(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    if not (value and locate(value).exists()):
        raise ValueError(f"{locate(value)} does not exist. Give a path relative to the target file")
    return locate(value).resolve()


def name_or_path(kind: str, names: Callable[[], Iterable[str]]) -> BeforeValidator:
    """Validate a `str | Path` field that holds one of the built-in `names()`, or a user's file."""

    def parse(value: Any) -> Any:
        if not isinstance(value, str | Path) or value in (known := list(names())):
            return value
        if not locate(value).is_file():
            raise ValueError(f"there is no file {locate(value)}, and {unknown_name(kind, str(value), known)}")
        return locate(value).resolve()

    return BeforeValidator(parse)


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give the lower bound first")
    return bounds


Quantity = Annotated[Any, PlainSerializer(lambda value: None if value is None else str(value))]
# A file that the run reads. Every Path in the settings is fingerprinted in the result.
InputPath = Annotated[Path, BeforeValidator(_existing)]
# [low, high], or one number to fix the value.
Bounds = Annotated[
    tuple[float, float],
    BeforeValidator(lambda value: (value, value) if isinstance(value, int | float) else value),
    AfterValidator(_ordered),
]
