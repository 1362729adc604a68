"""Proofs that no attack within a threat can succeed."""
