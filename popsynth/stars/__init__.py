"""Stellar populations from spectra."""
