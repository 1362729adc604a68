"""Training patches."""
