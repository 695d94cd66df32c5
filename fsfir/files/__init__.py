"""Read curves from files and frames, and write results to files."""
