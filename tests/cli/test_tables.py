from spill.cli.tables import aligned, clipped


def test_columns_line_up_by_their_width_on_a_screen():
    rows = [("日本", "1"), ("e\u0301", "1,000"), ("[red]", "")]
    assert aligned(("key", "n"), rows, left=["key"]) == [
        "key        n",
        "日本       1",
        "e\u0301      1,000",
        "[red]       ",
    ]


def test_clipping_never_splits_a_wide_character():
    assert [clipped("日本語です", width) for width in (10, 9, 8)] == ["日本語です", "日本語...", "日本 ..."]
