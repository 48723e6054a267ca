"""Write a manifest's kept and rejected rows, each in the manifest's own format."""
