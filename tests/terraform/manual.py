"""The page and its example files, which are what the tests run."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = DOCS / "examples/terraform"


def example(name):
    return (EXAMPLES / name).read_text(encoding="utf-8")


def blocks(language):
    page = (DOCS / "terraform.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def commands(having):
    """Return the one shell block that has these words."""
    (block,) = [each for each in blocks("sh") if having in each]
    return block


def edited(text, changes):
    """Vary an example. A change that no longer applies must not pass unnoticed."""
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text
