"""Figures. They draw results and compute no science."""
