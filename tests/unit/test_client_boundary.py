"""The CLI and the web hold a connection, but leave its insides to `pycron.client`.

import-linter keeps them from importing the journal. It cannot see an attribute.
"""

import ast
from pathlib import Path

import pycron


def test_the_cli_and_the_web_do_not_reach_through_a_connection():
    root = Path(pycron.__file__).parent
    reaches = [
        f"{path.relative_to(root)}:{node.lineno}"
        for package in ("cli", "web")
        for path in (root / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("journal", "mirror")
    ]
    assert reaches == []
