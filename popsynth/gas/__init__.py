"""Emission and absorption lines of the gas."""
