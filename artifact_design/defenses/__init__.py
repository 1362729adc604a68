"""Ways to resist attack: recipes for training, and defences at inference."""
