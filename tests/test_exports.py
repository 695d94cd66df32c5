"""The package exports exactly the names that the API reference documents."""

import re
from pathlib import Path

import fsfir

API_REFERENCE = Path(__file__).parents[1] / "docs" / "api.md"


def test_exports_match_the_api_reference():
    directive = r"^\.\. auto(?:class|function|exception):: (?:fsfir\.)?(\w+)"
    documented_names = re.findall(directive, API_REFERENCE.read_text(encoding="utf-8"), re.M)
    assert set(fsfir.__all__) == set(documented_names)
    for name in fsfir.__all__:
        assert getattr(fsfir, name).__doc__
