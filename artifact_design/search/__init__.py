"""Searching for the colours and pictograms that make classifiers robust."""
