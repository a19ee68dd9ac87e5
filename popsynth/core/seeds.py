"""Random streams."""

import zlib

import numpy as np


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """The stream of one `purpose`, so that two analyses with one seed do not share their noise."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])
