"""Data types, units and files that every analysis shares."""
