"""The patch experiments' outcomes as metrics, tables and figures."""
