from tools import chart


def test_the_chart_shows_the_current_table():
    page = (chart.DOCS / "performance.md").read_text()
    assert "resnet50-b1" in dict(chart.ratios(page))
    assert chart.CHART.read_text() == chart.draw(page), "run python tools/chart.py"
