"""X-ray spectra and images."""
