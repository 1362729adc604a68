import csv

import numpy as np

from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings, Table, write_report


def test_users_text_stays_text_in_pages_plots_and_spreadsheets(tmp_path):
    text = '=1+1"><script>$\\bad{$'
    table = Table([text], [[text], [-1.5]])
    figure = Figure("f", text, plots.gallery([[np.zeros((2, 2, 3))]], [[text]], [text]))
    findings = Findings(
        text, {}, {text: text}, {text: [text, table, figure]}, {"r": table}, {}, [text], text
    )
    write_report(tmp_path, findings, {"settings": {"target": text}})
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    rows = list(csv.reader((tmp_path / "r.csv").read_text().splitlines()))
    assert rows == [["'" + text], ["'" + text], ["-1.5"]]
