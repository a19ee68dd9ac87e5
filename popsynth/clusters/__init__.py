"""Star clusters: photometry, SED fits, distributions and summed feedback. docs/clusters.md is the guide."""

from popsynth.clusters.catalogue import Catalogue, read_catalogue
from popsynth.clusters.completeness import measure_completeness
from popsynth.clusters.distributions import fit_mass_function
from popsynth.clusters.fit import Selection, fit_clusters
from popsynth.clusters.images import Image, read_image
from popsynth.clusters.knot import Knot, sum_clusters
from popsynth.clusters.light import light_fractions
from popsynth.clusters.model import ClusterModel
from popsynth.clusters.photometry import Photometry, measure_clusters
from popsynth.clusters.population import describe_population
from popsynth.clusters.simulate import draw_clusters, simulate_catalogue, simulate_field, write_image

__all__ = [
    "Catalogue",
    "ClusterModel",
    "Image",
    "Knot",
    "Photometry",
    "Selection",
    "describe_population",
    "draw_clusters",
    "fit_clusters",
    "fit_mass_function",
    "light_fractions",
    "measure_clusters",
    "measure_completeness",
    "read_catalogue",
    "read_image",
    "simulate_catalogue",
    "simulate_field",
    "sum_clusters",
    "write_image",
]
