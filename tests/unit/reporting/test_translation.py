from string import Formatter

import pytest

from morrow.components.domain.language import select_language
from morrow.components.domain.messages import Message, join_messages
from morrow.components.reporting.translation import Translator
from tests.support.catalog import extract_message_ids, load_chinese_catalog

translate = Translator("zh")


def get_placeholder_names(template):
    return {name for _, name, *_ in Formatter().parse(template) if name}


@pytest.fixture(scope="module")
def catalog_entries():
    return [entry for entry in load_chinese_catalog() if entry.id]


def test_catalog_has_exactly_the_message_ids_of_the_source(catalog_entries):
    catalog_ids = {entry.id for entry in catalog_entries}
    assert catalog_ids == set(extract_message_ids()), "Run python -m tests.support.catalog"


def test_every_message_id_has_a_translation(catalog_entries):
    assert [entry.id for entry in catalog_entries if not entry.string or entry.fuzzy] == []


def test_every_translation_has_the_placeholders_of_its_id(catalog_entries):
    for entry in catalog_entries:
        assert get_placeholder_names(entry.string) == get_placeholder_names(entry.id), entry.id


def test_translations_have_no_conversion_or_format_specification(catalog_entries):
    for entry in catalog_entries:
        for _, _, format_spec, conversion in Formatter().parse(entry.string):
            assert not format_spec, entry.id
            assert not conversion, entry.id


def test_arguments_are_formatted_as_in_the_english_id():
    message = Message("Industries explain {share:.0%} of it.", share=0.256)
    assert translate(message) == "行业解释了评分的 26%。"


def test_nested_message_is_translated():
    message = Message("The {target} of {day}", target=Message("close"), day="2024-06-28")
    assert translate(message) == "2024-06-28 收盘价预测"


def test_plain_text_that_equals_a_message_id_is_not_translated():
    assert translate("close") == "close"
    assert translate(Message("The {target} of {day}", target="close", day="{day}")) == "{day} close预测"


def test_unknown_id_keeps_its_english_template_and_translates_its_arguments():
    message = Message("Unknown {{id}} {name!r}: {target}", name="a", target=Message("close"))
    assert translate(message) == "Unknown {id} 'a': 收盘价"


def test_joined_chinese_sentences_have_no_space_between_them():
    sentence = Message("Do not choose stocks by the score.")
    assert translate(join_messages([sentence, sentence])) == "不要按评分选股。不要按评分选股。"
    assert translate(join_messages([sentence, sentence], "\n")) == "不要按评分选股。\n不要按评分选股。"


def test_english_translator_returns_the_english_text():
    assert Translator("en")(Message("Search {count} rows", count=3)) == "Search 3 rows"


@pytest.mark.parametrize(
    ("system_locale", "setting", "expected"),
    [("zh_CN.UTF-8", None, "zh"), ("zh_CN.UTF-8", "en", "en"), ("de_DE.UTF-8", None, "en"), ("C", "zh", "zh")],
)
def test_language_follows_the_system_locale_unless_it_is_set(system_locale, setting, expected, monkeypatch):
    monkeypatch.delenv("LANGUAGE")
    monkeypatch.setenv("LC_ALL", system_locale)
    assert select_language(None, setting) == expected
