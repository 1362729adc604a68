"""Reading and writing users' files: photos, labels, tables and patches."""
