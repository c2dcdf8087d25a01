import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pycron.config.compare import compare
from pycron.config.dialects import DIALECTS
from pycron.config.load import Loader, parse_texts
from pycron.config.source import Context, Source
from pycron.config.toml import write_toml
from pycron.model.settings import Settings
from pycron.schedule.describe import describe
from pycron.schedule.zones import get_zone

NOW = 1_800_000_000
CONTEXT = Context(get_zone("UTC"), NOW)


def read(text, dialect="pycron", path="crontab", **source):
    return parse_texts({Source(path, **source): text}, CONTEXT._replace(dialect=DIALECTS[dialect]))


def jobs(text, *args, **kwargs):
    loaded = read(text, *args, **kwargs)
    assert not loaded.errors
    return list(loaded.jobs.values())


def said(loaded, severity):
    return "\n".join(str(problem) for problem in loaded.problems if problem.severity == severity)


def meaning(job):
    variables = {k: v for k, v in job.variables.items() if k not in ("CRON_TZ", "RANDOM_DELAY")}
    times = (describe(job.schedule, job.zone), job.schedule.next_after(NOW), job.zone.name)
    return job.name, times, job.command, job.stdin, job.options, variables


@pytest.mark.parametrize(
    ("trigger", "command"),
    [
        ("0 */5 9-17 * * 1-5", "cmd"),
        ("0 0 2 * * ?", "cmd"),
        ("*/2 * * * * * *", "ls"),
        ("0 0 2 * * ? 2030", "cmd"),
        ("0 0 2 * * 5L", "cmd"),
        ("@every 90s", "5 x"),
        *[
            ("* * * * *", command)
            for command in (
                *("7z a x", "w", "2to3", "2>/dev/null x", "~/bin/x", "monit", "ll", "sat-solver"),
                *("( sleep 30; b )", "A=1 x", "/usr/sun/bin", "echo a # b", "echo \\\\"),
            )
        ],
    ],
)
def test_splits_by_shape(trigger, command):
    loaded = read(f"{trigger} {command}")
    assert [(job.trigger, job.command) for job in loaded.jobs.values()] == [(trigger, command)]
    assert not loaded.problems


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 5 * * * mon", "no command"),
        ("* * * * *", "no command"),
        ("0 5 * * 1 2030 cmd", "0 0 5 * * 1 2030"),
        ("0 0 9 * * mon-fry cmd", "'fry' is not a valid weekday"),
        ("0 0 9 * * tues cmd", "did you mean tue?"),
        ("0 0 9 * * 1–5 cmd", "en dash"),
        ("0 0 9 * * mon fri cmd", "join weekdays with commas"),
        ("* * * * * root cmd", "--system"),
        ("* * * * * a \\", "continuation"),
        ("* * * * cmd arg", "'cmd' is not a valid weekday"),
        ("CRON_TZ=Europe/Stokholm", "Europe/Stockholm"),
        ("# pycron: timout=5\n* * * * * x", "did you mean timeout?"),
        ("# pycron: name=a\n@daily x\n# pycron: name=a\n@daily y", "already used at crontab:2"),
        ("@after nobody x", "unknown job 'nobody'"),
        ("# pycron: name=a\n@after b x\n# pycron: name=b\n@after a y", "cycle"),
        ("@daily " + "x" * 65536, "64 KiB"),
    ],
    ids=lambda value: value[:30],
)
def test_errors(line, message):
    assert message in said(read(line), "error")


def test_an_error_reads_like_a_compilers():
    assert said(read("\n0 0 25 * * 1 ./report"), "error") == (
        "crontab:2: error: hour 25 is out of range (0-23)\n"
        "    0 0 25 * * 1 ./report\n"
        "        ^^\n"
        "    hint: with six fields the first is seconds; for the 25th, write 0 0 0 25 * 1"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 0 31 2 * x", "never fire"),
        ("*/90 * * * * x", "@every 90m"),
        ("@daily cat%a", "its input"),
        ("PATH=$PATH:/x", "not expanded"),
        ("A=1 # note", "not a comment"),
        ("TZ=Asia/Tokyo", "CRON_TZ"),
        ("# pycron: timeout=1\n# @daily x\n@daily y", "apply to no job"),
        ("# pycron: timeout=1\n\n@daily y", "apply to no job"),
        ("@daily nobody x", "--system"),
        ("# pycron timeout=1s\n@daily x", "these options have no effect"),
        ("@daily x # pycron: timeout=1s", "these options have no effect"),
    ],
)
def test_warnings(text, message):
    loaded = read(text)
    assert message in said(loaded, "warning")
    assert not loaded.errors
    assert all(job.options.timeout is None for job in loaded.jobs.values())


def test_problems_never_quote_secrets():
    text = "P=hunter2$x #\nexport Q=hunter2\n# pycron: notify=json://hunter2 x=1\n@daily x"
    loaded = read(text + "\n# pycron: ping=hunter2\n@daily y")
    assert len(loaded.problems) == 5
    assert "hunter2" not in "".join(map(str, loaded.problems))


@pytest.mark.parametrize(
    ("written", "command", "stdin"),
    [
        ("cat%one%two", "cat", "one\ntwo\n"),
        ("cat%50\\% off%", "cat", "50% off\n"),
        ("date +\\%F", "date +%F", None),
        ("date +%F-%T", "date +%F-%T", None),
        ("printf '%s\\n' x", "printf '%s\\n' x", None),
        ("curl http://h/a%20b", "curl http://h/a%20b", None),
        ("echo ${x%.*} \\%", "echo ${x%.*} %", None),
        ("echo $((7 % 2))", "echo $((7 % 2))", None),
        ('mail -s "it\'s" me%hi', 'mail -s "it\'s" me', "hi\n"),
    ],
)
def test_percent(written, command, stdin):
    [job] = jobs(f"@daily {written}")
    assert (job.command, job.stdin) == (command, stdin)


def test_variables_apply_to_later_lines():
    first, second = jobs("X = a \n@daily x\nX=' b '\n@daily y\nMAILTO=")
    assert (dict(first.variables), dict(second.variables)) == ({"X": "a"}, {"X": " b "})


def test_options_defaults_and_zone():
    first, second = jobs(
        "# pycron-defaults: timeout=1h\nCRON_TZ=Asia/Tokyo\nRANDOM_DELAY=2\n"
        "# pycron: name=a description='two words'\n# pycron: timeout=none\n@daily x\n-@daily -n y"
    )
    assert (first.name, first.options.description, first.options.timeout) == (
        "a",
        "two words",
        None,
    )
    assert (second.options.timeout, second.options.jitter) == (3600, 120)
    assert (second.zone.name, second.command, second.options.mail_on) == (
        "Asia/Tokyo",
        "y",
        "failure",
    )


def test_names_survive_moves_and_tell_twins_apart():
    before = [job.name for job in jobs("@daily cd /a && ./backup.sh\n@daily x\n@daily x")]
    after = [
        job.name for job in jobs("@hourly new\n@daily  x\n@daily x\n@daily cd /a && ./backup.sh")
    ]
    assert before[0].startswith("backup.sh-")
    assert len(set(before)) == 3
    assert set(before) < set(after)


def test_an_unknown_user_stops_only_a_run():
    texts = {Source("crontab", system=True): "@daily no-such-user x"}
    assert [problem.severity for problem in parse_texts(texts, CONTEXT).problems] == ["warning"]
    assert parse_texts(texts, CONTEXT._replace(running=True)).errors


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        str.rstrip,
        lambda text: text.replace("* ", "*\t"),
        lambda text: text.replace("* ", "*\u00a0"),
        lambda text: "  " + text.replace("\n", " \n  "),
    ],
)
def test_files_as_people_save_them(tmp_path, save):
    text = "A=1\n# pycron: timeout=5\n* * * * * a 2>&1\n0 * * * * * b\n"
    (tmp_path / "crontab").write_bytes(save(text).encode())
    loaded = Loader(Settings([str(tmp_path)], tz="UTC")).load(NOW)
    assert list(map(meaning, loaded.jobs.values())) == list(map(meaning, jobs(text)))


def test_a_broken_file_keeps_its_last_good_version_and_others_move_on(tmp_path):
    (tmp_path / "a").write_text("@daily a1")
    (tmp_path / "b").write_text("@daily b1")
    loader = Loader(Settings([str(tmp_path)], tz="UTC"))
    loader.load(NOW)
    (tmp_path / "a").write_text("@daily a2\n61 * * * * a3")
    (tmp_path / "b").write_text("@daily b2")
    (tmp_path / "b~").write_text("@daily b1")
    usable, found = loader.reload(NOW)
    assert [job.command for job in usable.values()] == ["a1", "b2"]
    assert (len(found.errors), len(found.skipped)) == (1, 1)


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("debian", "@daily a\\\\b '%c'", ("At 00:00 every day", "a\\b '", "c'\n")),
        ("cronie", "@daily a\\\\b\\%", ("At 00:00 every day", "a\\\\b%", None)),
        ("busybox", "@daily a\\% \\\nb%", ("At 00:00 every day", "a\\% b%", None)),
        (
            "busybox",
            "0 0 */10 * * a",
            ("At 00:00, on the 10th, 20th and 30th of the month", "a", None),
        ),
        ("busybox", "0 0 5 * 0-6 a", ("At 00:00, on the 5th of the month", "a", None)),
        ("supercronic", "0 5 * * * * a%", ("At 05:00 every day", "a%", None)),
    ],
)
def test_dialects(dialect, text, expected):
    [job] = jobs(text, dialect)
    assert (describe(job.schedule, job.zone), job.command, job.stdin) == expected


def test_dialects_read_variables_differently():
    text = "A=1\n@daily x\nA=2\nCRON_TZ=Asia/Tokyo"
    seen = {name: jobs(text, name)[0] for name in DIALECTS}
    assert [seen[name].variables.get("A") for name in DIALECTS] == ["1", "1", "1", None, "2"]
    assert [name for name in DIALECTS if seen[name].zone.name != "UTC"] == ["supercronic"]


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("supercronic", "0 5 * * * * a"),
        ("supercronic", "0 0 */2 * 1 a"),
        ("supercronic", "0 0 1 * */2 echo 5%"),
        ("busybox", "0 0 */10 * * a"),
        ("busybox", "0 0 5 * 0-6 a"),
        ("busybox", "@daily a \\\nb"),
        ("debian", "@daily printf a\\\\n"),
        ("debian", "CRON_TZ=Asia/Tokyo\n@daily a"),
    ],
)
def test_compare_offers_a_rewrite_that_keeps_the_meaning(dialect, text):
    [problem] = compare(Source("crontab"), text, CONTEXT, DIALECTS[dialect])
    [theirs], [rewritten] = jobs(text, dialect), jobs(problem.hint.partition("\n")[2])
    assert meaning(theirs)[1:4] == meaning(rewritten)[1:4]


def test_compare_is_silent_where_both_agree():
    assert not compare(Source("c"), "A=1\n*/5 * * * 1 a b", CONTEXT, DIALECTS["supercronic"])


WORDS = st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1, max_size=8)
OPTIONS = st.one_of(
    st.sampled_from(
        [
            "timeout=90",
            "retries=2",
            "overlap=skip",
            "max-output=3K",
            "success-codes=0,3",
            "enabled=no",
            "jitter=1.5s",
            "tz=Asia/Tokyo",
            "retry-backoff=1.5",
            "tags=a,b",
            "notify=env:A,json://h/a,b",
            "notify-on=missed",
        ]
    ),
    WORDS.map(lambda word: f"description={shlex.quote(word)}"),
)
TRIGGERS = st.sampled_from(["H H * * *", "*/5 * * * * *", "0 0 L * *", "@delay 5m", "@reboot"])
LINES = st.one_of(
    st.builds("# pycron: {}\n{} x{}%{}.".format, OPTIONS, TRIGGERS, WORDS, WORDS),
    st.builds("{} x{}.".format, TRIGGERS, WORDS),
    st.builds("# pycron-defaults: {}".format, OPTIONS),
    st.builds("V={}".format, WORDS),
    st.sampled_from(["CRON_TZ=Europe/Paris", "RANDOM_DELAY=3", "SHELL=/bin/bash", "HOME=/tmp"]),
)


@given(st.lists(LINES, max_size=8))
def test_convert_keeps_every_name_and_meaning(lines):
    original = jobs("\n".join(lines))
    converted = jobs(write_toml(original), path="jobs.toml")
    assert list(map(meaning, converted)) == list(map(meaning, original))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[jobs.a]\nschedule = 5 5", "jobs.toml:2: error: this is not valid TOML"),
        ("\n[jobs.a]\ncommand = 'x'", "jobs.toml:2: error: the job has no schedule"),
        ("[jobs.a]\nschedule = '@daily'\ncomand = 'x'", "did you mean command?"),
        ("[jobs.a]\nschedule = '@daily'\ncall = 'x'", "package.module:function"),
        ("[[jobs]]\nschedule = '@daily'", "must be a table"),
        ("[job.a]", "unknown table 'job'"),
    ],
)
def test_toml_errors(text, message):
    assert message in said(read(text, path="jobs.toml"), "error")


def test_a_users_own_crontab_grants_nothing():
    for option in ("user=root", "user=none", "nice=-1"):
        assert read(f"# pycron: {option}\n@daily x", owner="daemon").errors
    assert read("@daily root x", owner="daemon").errors
    [job] = jobs("# pycron: name=a lock=db\n@daily x", owner="daemon")
    assert (job.name, job.options.lock, job.options.user) == ("daemon:a", "daemon:db", "daemon")


@pytest.mark.parametrize("dialect", ["pycron", "debian"])
def test_a_file_that_cannot_be_read_keeps_its_jobs(tmp_path, dialect):
    (path := tmp_path / "crontab").write_text("* * * * * true\n")
    loader = Loader(Settings([str(path)], dialect=dialect))
    names = list(loader.load(0).jobs)
    path.unlink()
    jobs, loaded = loader.reload(0)
    assert (list(jobs), len(loaded.errors)) == (names, 1)


@pytest.mark.parametrize(
    ("path", "text", "line"),
    [
        ("crontab", "# pycron: name=a skip-on=/no/file\n@daily x\n@after a y", 2),
        ("crontab", "# pycron: name=a timeout=x\n@daily x\n# pycron: needs=a\n@daily y", 2),
        ("a.toml", "[jobs.a]\n[jobs.b]\nschedule = '@after a'\ncommand = 'y'", 1),
    ],
)
def test_the_follower_of_a_broken_job_is_told_where_that_is(path, text, line):
    loaded = read(text, path=path)
    _, error = loaded.errors
    assert error.message.endswith("names 'a', which has an error of its own")
    assert (error.hint, loaded.jobs) == (f"fix the job at {path}:{line}", {})


def test_each_cycle_is_spelled_out_and_nothing_else_is_dropped():
    needs = {"top": "a", "a": "end,b", "b": "c", "c": "a", "end": "none", "d": "d"}
    loaded = read("".join(f"# pycron: name={a} needs={b}\n@daily x\n" for a, b in needs.items()))
    hints = ["a waits for b waits for c waits for a"] * 3 + ["d waits for d"]
    assert [error.hint for error in loaded.errors] == hints
    assert list(loaded.jobs) == ["top", "end"]


def test_an_error_quotes_no_part_of_a_url_that_has_a_query():
    errors = said(read("# pycron: timeout=x notify=slack://hunter22/b?c=d\n@daily x"), "error")
    assert "notify=***" in errors
    assert "hunter22" not in errors
