"""The design paper's comparisons over seeds: its research questions 1 to 5, and DAJAT."""
