"""Model grids, atomic physics and filters."""
