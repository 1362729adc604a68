"""The design paper's study of how well people recognise the signs."""
