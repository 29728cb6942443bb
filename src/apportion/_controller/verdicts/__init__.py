"""How a dry run judges another scheduler's admissions and evictions, and what it reports."""
