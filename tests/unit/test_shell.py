"""The reader of shell syntax, against a real shell and on text that it must not give up on."""

import random
import subprocess

import pytest

from pycron.model.options import DEFAULTS
from pycron.model.secrets import masked_command
from pycron.shell.quoting import ends_inside_quotes
from pycron.shell.script import commands_in, read_script

PIECES = ["a", "=", " ", " ", "'", "'", '"', '"', "\\", "\\\n", "#", "{", "}", ","]


def test_words_have_the_values_that_sh_gives_them():
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(1, 8))) + "z" for _ in range(1500)]
    lines, expected = [], []
    for text in texts:
        script = read_script(f"show {text}")
        values = [word.value for word in script.commands[0].words[1:]] if script else [None]
        if None not in values and len(script.commands) == 1:
            lines.append(f"show {text}")
            expected.append("".join(f"<{value}>" for value in values))
    show = r"""show() { for word; do printf '<%s>' "$word"; done; printf '\0'; }"""
    printed = subprocess.check_output(["/bin/sh"], input="\n".join([show, *lines]), text=True)
    assert printed.split("\0")[:-1] == expected
    assert len(expected) > 500


@pytest.mark.parametrize(
    ("text", "is_open"),
    [
        ("a 'b", True),
        ("a 'b\\'", False),
        ('a "b\\"', True),
        ('a "it\'s"', False),
        ('a "$(b ")"', True),
        ("a $(b (c) d", True),
        ("a `b` ${c}", False),
        ("$(" * 5000 + ")" * 5000, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_open_quote_is_found_alike_by_both_ways_in(text, is_open):
    assert ends_inside_quotes(text) == is_open
    assert len(text) > 8192 or (read_script(text) is None) == is_open


UNREADABLE = ["cat <<END", "case $1 in a) b;; esac", "f() { a; }", "((n++))", "echo 'open"]


@pytest.mark.parametrize("rest", UNREADABLE)
def test_what_comes_before_the_unreadable_is_still_read(rest):
    text = f"cd /app && ./first; {rest}"
    assert read_script(text) is None
    assert [command.name for command in commands_in(text)][:2] == ["cd", "./first"]


@pytest.mark.parametrize("rest", [*UNREADABLE, pytest.param("a" * 9000, id="long")])
def test_a_command_that_cannot_be_read_is_still_masked(rest):
    text = f"{rest}; API_TOKEN=hunter22 sh -c 'b --password hunter33'"
    assert "hunter" not in masked_command(text, DEFAULTS)


def test_what_follows_a_substitution_belongs_to_its_word():
    [command] = commands_in("A=$(a) ./b > /logs/$(c; d)/e")
    assert (command.name, command.subshells) == ("./b", ["a", "c; d"])
