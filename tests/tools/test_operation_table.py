from tools import operation_table


def test_the_page_is_current():
    assert operation_table.PAGE.read_text() == operation_table.page(), (
        "run python -m tools.operation_table"
    )
