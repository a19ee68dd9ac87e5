"""Optimisers and samplers. Nothing here knows any astrophysics."""
