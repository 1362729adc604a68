"""Making images of a standard's signs in scenes."""
