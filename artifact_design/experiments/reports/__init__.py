"""The sign experiments' outcomes as metrics, tables and figures."""
