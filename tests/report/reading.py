"""A report's contents, without the cost of drawing them."""

from matplotlib.figure import Figure

from blockrl.platform.report.contents import sections
from blockrl.platform.report.data.discovery import read_records
from blockrl.platform.report.data.grouping import group_runs


def blocks(*paths):
    records = read_records(list(paths))
    found = sections(records, group_runs(records))
    return {block.title: block for section in found for block in section.blocks}


def drawn(chart):
    figure = Figure(figsize=chart.inches, layout="constrained")
    chart.draw(figure)
    return figure


def legend(figure):
    return [" ".join(text.get_text().split()) for text in figure.legends[0].get_texts()]
