"""Target files, runs, batches and reports."""
