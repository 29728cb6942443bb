"""HTML reports. Each is a single file that loads nothing else."""
