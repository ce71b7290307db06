"""The stored format of a model's universe."""

import json

import numpy as np

from morrow.components.market.industries import IndustryClassification
from morrow.components.market.membership import MembershipInterval, UniverseMembership
from morrow.components.market.universe import Universe

STORED_DOCUMENTS = {
    "members.json": [["600000.SH", "2020-01-02", "2024-06-28"]],
    "peers.json": {"stays": [["000001.SZ", "2020-01-02", "9999-12-31"]], "own": ["600000.SH"]},
    "industries.json": {"600000.SH": {"2020-01-02": "banks"}},
}
UNIVERSE = Universe(
    membership=UniverseMembership([MembershipInterval("600000.SH", "2020-01-02", "2024-06-28")]),
    industries=IndustryClassification({"600000.SH": {"2020-01-02": "banks"}}),
    peer_membership=UniverseMembership([MembershipInterval("000001.SZ", "2020-01-02", "9999-12-31")]),
    study_symbols=["600000.SH"],
)


def test_save_writes_the_stored_format(tmp_path):
    UNIVERSE.save(tmp_path, np.datetime64("2024-01-02"))
    assert {path.name: json.loads(path.read_text()) for path in tmp_path.iterdir()} == STORED_DOCUMENTS


def test_load_reads_the_stored_format(tmp_path):
    for file_name, document in STORED_DOCUMENTS.items():
        (tmp_path / file_name).write_text(json.dumps(document))
    assert Universe.load(tmp_path) == UNIVERSE
