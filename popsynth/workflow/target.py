"""A target: one knot or galaxy, its data, and the analyses to run on it."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr, create_model, model_validator

from popsynth.workflow.settings import Quantity, Settings, with_unit

ANALYSES = ("lya", "stars", "wolf_rayet", "absorption", "outflow", "clusters", "xray")


class _Target(Settings):
    name: str = Field("target", description="A label for figures and tables. Default: the file's name.")
    redshift: Annotated[float, Field(gt=-0.01, le=20)] | Literal["auto"] | None = None
    distance: Annotated[Quantity, with_unit("Mpc")] | None = None
    ebv_mw: float = Field(0.0, ge=0, le=10)
    magnification: float = Field(1.0, gt=0)
    seed: int = Field(0, ge=0)
    _files: tuple[Path, ...] = PrivateAttr(())

    @model_validator(mode="after")
    def _check(self) -> Any:
        if getattr(self, "spectrum", None) and self.redshift is None:
            raise ValueError("the key 'redshift' is missing. Give a number, or \"auto\"")
        return self


def _tables() -> dict[str, Any]:
    """Each table whose step has landed so far."""
    tables: dict[str, Any] = {}
    for table in ("spectrum", *ANALYSES):
        if find_spec(module := f"popsynth.workflow.steps.{table}"):
            settings = getattr(import_module(module), f"{table.title().replace('_', '')}Settings")
            tables[table] = (list[settings], []) if table == "spectrum" else (settings | None, None)
    return tables


Target: Any = create_model("Target", __base__=_Target, __module__=__name__, **_tables())
