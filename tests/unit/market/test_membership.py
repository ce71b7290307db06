"""Membership files, and which symbols count as members and peers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from morrow.components.domain.errors import InvalidInputError
from morrow.components.features.panel import CrossSection, Panel
from morrow.components.market.membership import OPEN_END_DATE, MembershipInterval
from morrow.components.sources.readers.reference_tables import read_members
from tests.support import synthetic


@pytest.mark.parametrize(
    "text",
    [
        "symbol,start,end\n600000.SH,2020-01-02,2021-06-30\n000001.SZ,2020-01-02,\n",
        "CSI 500\n\nEnd;Symbol;START\n30.06.2021;600000;02.01.2020\n;;\n;1;02.01.2020\n",
        "SH600000\t2020-01-02\t2021-06-30\nSZ000001\t2020-01-02\t9999-12-31\n",
    ],
)
def test_membership_file_is_read_in_common_layouts(text, tmp_path):
    path = tmp_path / "members.txt"
    path.write_text(text, "utf-8-sig")
    expected = [
        MembershipInterval("000001.SZ", "2020-01-02", OPEN_END_DATE),
        MembershipInterval("600000.SH", "2020-01-02", "2021-06-30"),
    ]
    assert read_members(path).intervals == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "is empty"),
        ("symbol,start\n600000,2020-01-02", "start and end"),
        ("symbol,start,end\n600000,2020-01-02,2019-01-02", "before its start date"),
        ("symbol,start,end\n600000,2020-01-02,soon", "soon"),
    ],
)
def test_invalid_membership_file_is_rejected(text, expected_message, tmp_path):
    path = tmp_path / "members.csv"
    path.write_text(text)
    with pytest.raises(InvalidInputError, match=expected_message):
        read_members(path)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-3, 3), st.booleans()), min_size=1, max_size=30))
def test_non_peers_do_not_affect_the_ranks_or_means_of_peers(rows):
    date_indices, integers, is_peer = map(np.array, zip(*rows, (0, 0, True)))
    values = integers.astype(float)
    peer_date_indices = date_indices[is_peer]
    all_symbols = CrossSection(date_indices, is_peer)
    peers_only = CrossSection(peer_date_indices)
    np.testing.assert_allclose(all_symbols.compute_ranks(values)[is_peer], peers_only.compute_ranks(values[is_peer]))
    expected_means = peers_only.compute_daily_means(values[is_peer])[peer_date_indices]
    np.testing.assert_allclose(all_symbols.compute_daily_means(values)[peer_date_indices], expected_means)


def test_index_is_not_a_peer():
    panel = Panel(synthetic.to_bars_table(synthetic.generate_rows(3, 5).replace("600002.SH", "000300.SH")))
    assert panel.symbols[0] == "000300.SH"
    assert panel.is_peer.tolist() == [False] * 5 + [True] * 10
