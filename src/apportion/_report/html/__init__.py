"""Reports that are each one HTML file, with nothing to fetch."""
