"""The sources of `align`. Beside their blocks, they give the words of each sample."""
