"""The scheduling cycle, with atomic admission and backfill."""
