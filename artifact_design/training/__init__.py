"""Training classifiers under a defence."""
