"""The message ids in the source, and their Chinese catalog.

`python -m tests.support.catalog` adds new ids to the catalog and removes obsolete ones.
"""

import inspect
from pathlib import Path

from babel.messages import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po, write_po

import morrow
from morrow.components.reporting.translation import Translator

_PACKAGE_DIRECTORY = Path(morrow.__file__).parent
_CATALOG_PATH = Path(inspect.getfile(Translator)).parent / "locale" / "zh" / "LC_MESSAGES" / "morrow.po"
_EXTRACTION_METHODS = [("**.py", "python"), ("**.html", "jinja2.ext:babel_extract")]


def extract_message_ids():
    """Return the distinct literal ids of the `Message` calls in the modules and templates, in source order."""
    entries = extract_from_dir(_PACKAGE_DIRECTORY, _EXTRACTION_METHODS, keywords={"Message": None})
    return list(dict.fromkeys(message_id for _, _, message_id, *_ in entries))


def load_chinese_catalog():
    """Read morrow.po."""
    with _CATALOG_PATH.open("rb") as file:
        return read_po(file)


def update_chinese_catalog():
    """Rewrite morrow.po so that it has exactly the ids of the source. New ids have an empty translation."""
    template = Catalog()
    for message_id in extract_message_ids():
        template.add(message_id)
    catalog = load_chinese_catalog()
    catalog.update(template, no_fuzzy_matching=True, update_creation_date=False)
    with _CATALOG_PATH.open("wb") as file:
        write_po(file, catalog, width=120, ignore_obsolete=True)


if __name__ == "__main__":
    update_chinese_catalog()
