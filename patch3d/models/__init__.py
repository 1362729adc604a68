"""Making a victim from a name, a file or a user's own model."""
