"""From files to fit-ready spectra."""
