"""What every part needs: the version, limits, progress, cores and Arrow columns."""
