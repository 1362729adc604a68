"""Standards of signs: their drawings, their colours and their files."""
