"""Star clusters from images."""
