"""Which jobs of two crontabs are taken for the same."""

import time

import pytest

from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.model.pairing import pair_jobs
from pycron.schedule.zones import get_zone
from pycron.shell.subjects import subject_of


def load(text, source=Source("crontab")):  # noqa: B008
    loaded = parse_texts({source: text}, Context(get_zone("UTC"), 0))
    assert not loaded.errors, loaded.errors
    return loaded.jobs


def paired(before, after, *sources):
    """Return the pairs as positions in the two files."""
    old, new = load(before, *sources[:1]), load(after, *sources[-1:])
    return {list(old).index(a): list(new).index(b) for a, b in pair_jobs(old, new).items()}


@pytest.mark.parametrize(
    ("command", "subject"),
    [
        ("./backup.sh", ("./backup.sh", "")),
        ("./backup.sh -v >> /var/log/b 2>&1 # nightly", ("./backup.sh", "")),
        ("cd /app && /usr/bin/flock -n -w 5 /tmp/l nice -n 10 php a.php x", ("php", "a.php")),
        ("A=1 B='x y' env C=2 timeout -k 5 10m /usr/bin/python3 -u a.py", ("python3", "a.py")),
        ("test -x /a || { cd / && run-parts --report /etc/d; }", ("run-parts", "/etc/d")),
        ("sleep $((RANDOM % 60)); sudo -u www -H ./a b", ("./a", "b")),
        ("/bin/bash -l -c 'cd /app && bundle exec rake db:dump'", ("rake", "db:dump")),
        ("flock /l -c './a.sh' | logger", ("./a.sh", "")),
        ('curl -fsS "https://a/b?c&d" >/dev/null', ("curl", '"https://a/b?c&d"')),
        ("mysqldump -u root shop orders", ("mysqldump", "root shop")),
        ("curl -m 10 -o /dev/null http://h/a", ("curl", "10 /dev/null http://h/a")),
        ("python -u a.py --days 3", ("python", "a.py")),
        ("testing one; other", ("testing", "one")),
        ("cd /app", ("cd", "/app")),
    ],
)
def test_wrappers_are_set_aside(command, subject):
    assert subject_of(command) == subject


@pytest.mark.parametrize("piece", ["cd ", "'", '"a', "$(", "$(()", "a=", "1>", "env -a ", "> "])
def test_no_line_is_slow_to_read(piece):
    began = time.process_time()
    subject_of("cd " + piece * (60_000 // len(piece)))
    subject_of(piece * (60_000 // len(piece)))
    assert time.process_time() - began < 1


@pytest.mark.parametrize(
    ("before", "after", "pairs"),
    [
        ("@daily a x", "@hourly a x", {0: 0}),
        ("@daily a x", "# pycron: name=n\n@hourly a x", {0: 0}),
        ("@daily a x", "@daily cd /b && flock /l a -v x >log", {0: 0}),
        ("@daily a x", "@daily a y", {}),
        ("@daily a x", "@hourly a x -v", {}),
        ("@daily /one/a x", "@daily /two/a x", {}),
        ("@daily a x", "# pycron: name=n\n@daily a x -v", {}),
        ("@daily a x", "# pycron: user=root\n@hourly a x", {}),
        ("@daily a x", "@hourly a x\n@weekly a x", {}),
        ("@daily a x\n@weekly a x", "@hourly a x", {}),
        ("@daily a x", "@hourly a x\n@daily a x -v", {}),
        ("@daily a x\n@weekly a x", "@daily a x\n@hourly a x", {1: 1}),
        ("@daily a\n@weekly a", "@weekly a -v\n@daily a -v", {0: 1, 1: 0}),
        ("@daily a\n@weekly a", "# pycron: name=w\n@weekly a\n@hourly a", {0: 1, 1: 0}),
        ("@daily a", "# pycron: was=none\n@hourly a", {}),
        ("# pycron: name=o\n@daily a", "@daily a\n# pycron: was=o\n@hourly b", {0: 1}),
        ("# pycron: name=o\n@daily a", "# pycron: was=o user=root\n@hourly b", {}),
        ("# pycron: name=o\n@daily a", "# pycron-defaults: was=o\n@daily a\n@daily b", {}),
        ("@daily a", "# pycron: was=long-gone\n@hourly a", {0: 0}),
    ],
)
def test_only_an_unambiguous_edit_is_paired(before, after, pairs):
    assert paired(before, after) == pairs


def test_only_was_pairs_across_files():
    old, files = "# pycron: name=o\n@daily a", (Source("one"), Source("two"))
    assert paired(old, "@daily a", *files) == {}
    assert paired(old, "# pycron: was=o\n@daily b", *files) == {0: 0}


def test_calls_with_other_params_are_other_jobs():
    table = '[jobs.{}]\nschedule = "@daily"\ncall = "a:b"\nparams.n = {}\n'.format
    assert paired(table("old", 1), table("new", 2), Source("a.toml")) == {}
    assert paired(table("old", 1), table("new", 1), Source("a.toml")) == {0: 0}


def test_traits_owe_nothing_to_a_secret():
    one, two = (load(f"@daily a --password={word}") for word in ("hunter22", "swordfish"))
    assert [job.traits for job in one.values()] == [job.traits for job in two.values()]
