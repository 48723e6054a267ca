"""The sources of `align`. They yield blocks for the checks, and write each sample's words."""
