from tools import scalar_tables


def test_manual_lists_the_scalar_operations_and_their_bounds():
    for path, text in scalar_tables.pages():
        assert path.read_text() == text, "run python -m tools.scalar_tables"
