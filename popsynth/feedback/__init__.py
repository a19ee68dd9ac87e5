"""Feedback of the stars, energetics of the outflow, and their budget."""
