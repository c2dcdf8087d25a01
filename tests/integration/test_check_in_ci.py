"""`check --each` and `--elsewhere`, for files that other machines will run."""

import pytest

from tests.harness import entry


def problems(box, *words):
    return box.json("check", *words, expect=None)["problems"]


def test_each_file_has_its_own_names(box):
    for host in ("db1", "db2"):
        box.write(f"hosts/{host}", entry("backup", "@daily", "true"))
    box.write("hosts/README", "Not a crontab.")
    assert "already used" in box.run("check", "hosts", expect=1).stdout
    said = box.run("check", "--each", "hosts").stdout
    assert "README: skipped" in said and said.endswith("2 jobs, no problems\n")
    jobs = box.json("check", "--each", "--compare", "debian", "hosts/db1", "hosts/db2")["jobs"]
    assert [job["file"] for job in jobs] == ["hosts/db1", "hosts/db2"]


def test_each_file_must_be_there_and_be_whole(box):
    box.write("a", entry("dump", "@daily", "true"))
    box.write("b", entry("ship", "@after dump", "true"))
    assert not problems(box, "a", "b")
    found = box.json("check", "--each", "b", "gone", "a", expect=1)["problems"]
    assert [(each["file"], each["severity"]) for each in found] == [
        ("b", "error"),
        ("gone", "error"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        entry("a", "@daily", "true", "user=no-such-user"),
        entry("a", "@daily", "true", "ping=env:UNSET notify=file:no-such-file"),
        entry("a", "@daily", "true", "ping=env:HOME"),
        entry("a", "@daily", "true", "env-file=no-such-file"),
        entry("a", "@daily", "true", "secrets-dir=/no/such/folder"),
        entry("a", "@monthly", "true", "skip-on=/no/such/days if-left-out=next"),
        entry("a", "@monthly", "true", "only-on=/no/such/days if-left-out=next"),
        entry("a", "@daily", "true") + entry("dump", "@after a", "a now"),
        "@daily nobody true\n",
        "TZ=Asia/Tokyo\n@daily true\n",
    ],
)
def test_elsewhere_leaves_out_what_hangs_on_this_machine(box, text):
    box.write("crontab", text)
    assert problems(box, "crontab")
    [said] = box.run("check", "--elsewhere", "--strict", "crontab").stdout.splitlines()
    assert said.endswith("no problems")


@pytest.mark.parametrize(
    "text",
    [
        "0 25 * * * true\n",
        "@daily root true\n",
        entry("a", "@daily", "true", "skip-on=days-beside-the-file"),
        "URL=ftp://127.0.0.1\n" + entry("a", "@daily", "true", "ping=env:URL"),
        "CRON_TZ=UTC\nTZ=Asia/Tokyo\n@daily true\n",
    ],
)
def test_elsewhere_keeps_what_is_wrong_on_any_machine(box, text):
    box.write("crontab", text)
    assert problems(box, "--elsewhere", "crontab") == problems(box, "crontab") != []
