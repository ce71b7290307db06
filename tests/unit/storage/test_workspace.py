"""File name encoding and the format check of a workspace."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from morrow.components.domain.errors import InvalidInputError
from morrow.components.storage.workspace import Workspace, encode_file_name

NAMES = st.text(min_size=1, max_size=20)


@given(NAMES, NAMES)
def test_encoded_file_names_are_equal_only_for_equal_names(first_name, second_name):
    assert (encode_file_name(first_name) == encode_file_name(second_name)) == (first_name == second_name)


@given(NAMES)
def test_encoded_file_name_is_one_visible_path_component(name):
    assert not encode_file_name(name).startswith(".")
    assert set(encode_file_name(name)).isdisjoint("/\\\0")


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 2}')
    with pytest.raises(InvalidInputError, match="Upgrade morrow"):
        Workspace(tmp_path)
