"""The checks, a module for each family of findings. Each serves every source."""
