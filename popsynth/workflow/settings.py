"""The building blocks of the target file's tables."""

from pathlib import Path
from typing import Annotated, Any

from astropy import units as u
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationInfo,
)


class Settings(BaseModel):
    """One table of the target file. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def with_unit(*units: str, positive: bool = True) -> AfterValidator:
    """Validate a `Quantity` field: `Annotated[Quantity, with_unit("pc")]`."""

    def parse(value: Any) -> u.Quantity:
        try:
            quantity = u.Quantity(value)
        except (TypeError, ValueError):
            quantity = None
        if quantity is None or not (quantity.isscalar and quantity.unit.is_equivalent(tuple(units))):
            raise ValueError(f'give a number with a unit, such as "1.5 {units[0]}"')
        if not abs(quantity.value) < float("inf") or (positive and quantity.value <= 0):
            raise ValueError("give a finite, positive value" if positive else "give a finite value")
        return quantity

    return AfterValidator(parse)


def _existing(path: Path, info: ValidationInfo) -> Path:
    found = (info.context or {}).get("folder", Path()) / path.expanduser()
    if not found.exists():
        raise ValueError(f"{found} does not exist; paths are relative to the target file")
    return found.resolve()


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give the lower bound first")
    return bounds


Quantity = Annotated[Any, PlainSerializer(lambda value: None if value is None else str(value))]
# A file that the run reads. Every Path in the settings is fingerprinted in the result.
InputPath = Annotated[Path, AfterValidator(_existing)]
# [low, high], or one number to fix the value.
Bounds = Annotated[
    tuple[float, float],
    BeforeValidator(lambda value: (value, value) if isinstance(value, int | float) else value),
    AfterValidator(_ordered),
]
