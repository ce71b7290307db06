from morrow.components.reporting.notifications import join_within_limit


def test_long_body_is_truncated_between_parts():
    parts = [f"中国石油 {index}.25" for index in range(200)]
    text = join_within_limit(parts, 2000)
    assert 1950 < len(text.encode()) <= 2000
    assert text.splitlines() == [*parts[: text.count("\n")], "…"]


def test_single_long_part_is_truncated_between_characters():
    assert join_within_limit(["石油" * 900], 2000) == "石油" * 333
