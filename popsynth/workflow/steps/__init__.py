"""One module per table of the target file."""
