"""Access to the code examples in the manual."""

import re
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def read_code_blocks(page_name, language):
    """Return the fenced code blocks of `language` in `docs/<page_name>`, in document order."""
    text = (REPOSITORY_ROOT / "docs" / page_name).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
