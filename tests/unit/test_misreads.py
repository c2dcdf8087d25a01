"""Ways of writing a file that look harmless, and must not change its meaning in silence."""

import pytest

from pycron.cli.commands.submit import _lines
from pycron.cli.flags import job_options
from pycron.config import trust
from pycron.config.load import Loader
from pycron.errors import PycronError
from pycron.model.options import read_options
from pycron.model.settings import Settings

TOML = '[jobs.a]\nschedule = "@daily"\n'


@pytest.fixture
def load(tmp_path):
    def load(name, text):
        (tmp_path / name).write_text(text)
        return Loader(Settings([str(tmp_path / name)])).load(1_800_000_000)

    return load


@pytest.mark.parametrize(
    ("written", "tags"),
    [
        ("tags=a tags=b,c", ("a", "b", "c")),
        ("tags=a tags=b tags=a", ("b", "a")),
        ("tags=a tags=none", ()),
        ("tags=none tags=a", ("a",)),
    ],
)
def test_a_repeated_list_adds_up_and_replaces_the_default(load, written, tags):
    text = f"# pycron-defaults: tags=default\n# pycron: name=a {written}\n@daily true\n"
    assert load("tab", text).jobs["a"].options.tags == tags
    assert read_options(job_options(written.split())).tags == tags


def test_an_option_adds_to_the_flag_of_its_name():
    written = job_options(["notify=env:B"], notify=["env:A"])
    assert read_options(written).notify == ("env:A", "env:B")


def test_a_decimal_in_toml_keeps_its_spelling(load):
    job = load("a.toml", TOML + 'command = ["use", 3.10]\nenv = {V = 1.50}').jobs["a"]
    assert (job.program, job.variables) == (("use", "3.10"), {"V": "1.50"})
    job = load("a.toml", TOML + 'call = "a:b"\nparams = {x = 1.50}').jobs["a"]
    assert job.call.params == '{"x": 1.5}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('command = "x"\nnotify-command = ["say", "a b"]', "not a list"),
        ('command = "x"\nenv = {A = ["a", "b"]}', "cannot be a list"),
        ('command = "x"\nerror-pattern = "\\bERROR\\b"', "backspace"),
        ("command = \"grep '\\bx'\"", "backspace"),
    ],
)
def test_toml_that_would_be_misread_is_refused(load, text, cause):
    (error,) = load("a.toml", TOML + text).errors
    assert cause in error.message


def test_a_batch_has_no_continuation_lines(tmp_path):
    (batch := tmp_path / "batch").write_text("# a \\\necho \\\\\nrsync -a \\\r\n  from to\n")
    with pytest.raises(PycronError, match="batch:3: the line ends in"):
        list(_lines(str(batch)))


def test_batches_from_windows_can_be_joined(tmp_path):
    (batch := tmp_path / "batch").write_bytes("# a\r\necho a\r\n".encode("utf-8-sig") * 2)
    assert list(_lines(str(batch))) == [(2, "echo a"), (4, "echo a")]


def test_a_byte_order_mark_lifts_no_ban(tmp_path, monkeypatch):
    (tmp_path / "cron.deny").write_text("alice\n", encoding="utf-8-sig")
    monkeypatch.setattr(trust, "rooted", lambda name: name.replace("/etc", str(tmp_path)))
    assert trust.reason_for_ban("alice") == "alice is in /etc/cron.deny"
