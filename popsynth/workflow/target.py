"""A target: one knot or galaxy, its data, and the analyses to run on it."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr, field_validator, model_validator

from popsynth.workflow.settings import Quantity, Settings, with_unit
from popsynth.workflow.steps.absorption import AbsorptionSettings
from popsynth.workflow.steps.clusters import ClustersSettings
from popsynth.workflow.steps.lya import LyaSettings
from popsynth.workflow.steps.outflow import OutflowSettings
from popsynth.workflow.steps.redshift import RedshiftSettings
from popsynth.workflow.steps.spectrum import SpectrumSettings
from popsynth.workflow.steps.stars import StarsSettings
from popsynth.workflow.steps.wolf_rayet import WolfRayetSettings
from popsynth.workflow.steps.xray import XraySettings

# In the order of a run. Each is a field of Target, and a module of `steps`.
ANALYSES = ("lya", "stars", "wolf_rayet", "absorption", "outflow", "clusters", "xray")


class Target(Settings):
    """What a target file holds, under the same names. In Python, give each table as a dictionary:

    Target(redshift=0.0206, spectrum=[{"path": "knot_c.txt", "instrument": "cos"}], stars={})
    """

    name: str = Field("target", description="The label in figures and tables. Default: the file's name.")
    redshift: Annotated[float, Field(gt=-0.01, le=20)] | Literal["auto"] | None = Field(
        None, description='A number, or "auto". Spectra need it; without any, it may follow from `distance`.'
    )
    distance: Annotated[Quantity, with_unit("Mpc")] | None = Field(
        None, description="The luminosity distance. Default: from the redshift, if that is 0.01 or more."
    )
    ebv_mw: float = Field(0.0, ge=0, le=10, description="The Milky Way's E(B−V), which is removed.")
    magnification: float = Field(
        1.0, gt=0, description="Of a lens. Luminosities and masses are divided by it."
    )
    seed: int = Field(0, ge=0, description="The same seed gives the same result.")

    spectrum: tuple[SpectrumSettings, ...] = Field((), description="One table for each spectrum.")
    redshift_fit: RedshiftSettings | None = Field(None, description="Measure the redshift and line width.")
    lya: LyaSettings | None = Field(None, description="Fit the Lyα absorption, and rectify the spectra.")
    stars: StarsSettings | None = Field(None, description="Fit stellar populations, and sum their feedback.")
    wolf_rayet: WolfRayetSettings | None = Field(None, description="Measure Wolf-Rayet features.")
    absorption: AbsorptionSettings | None = Field(None, description="Measure interstellar absorption lines.")
    outflow: OutflowSettings | None = Field(None, description="Fit emission lines, and weigh the outflow.")
    clusters: ClustersSettings | None = Field(None, description="Fit star clusters.")
    xray: XraySettings | None = Field(None, description="Fit X-ray spectra and images.")

    _files: tuple[Path, ...] = PrivateAttr(())  # the target file, then those that it extends

    @field_validator("spectrum", mode="before")
    @classmethod
    def _one_or_more(cls, tables: Any) -> Any:
        return [tables] if isinstance(tables, dict | SpectrumSettings) else tables

    @field_validator("redshift", "ebv_mw", "magnification", "seed", mode="before")
    @classmethod
    def _not_a_switch(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("give a number, not true or false")
        return value

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> "Target":
        if self.spectrum and self.redshift is None:
            raise ValueError("the key 'redshift' is missing. Give a number, or \"auto\"")
        if self.wolf_rayet and not self.stars:
            raise ValueError("[wolf_rayet] is measured against the stellar fit. Add a [stars] table")
        return self
