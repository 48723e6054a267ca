"""The parsing steps that several formats share."""
