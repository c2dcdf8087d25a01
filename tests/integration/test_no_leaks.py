"""A secret is planted wherever a user can put text, everything fails, and no secret gets out."""

import html
import json
import os
import random
import re
import string
import urllib.request
from functools import partial

import pytest

from tests.harness import entry, free_port, need_program, until
from tests.integration.test_web import Site

# Each @ is a new secret. All are given to a program that prints them, and its variables, and fails.
VARIABLES = [
    *("API_TOKEN=@", "BORG_PASSPHRASE=@", "DBPASS=@", "APIKEY=@", "DB_PASSWORD_PROD=@", "PIN=@"),
    *("SLACK_WEBHOOK_URL=https://chat.invalid/@", "SENTRY_DSN=https://@§errors.invalid/1"),
    *("REMOTE=https://@§git.invalid/r", "DB=postgres://me:@§db/x", "CONNINFO=host=db password=@"),
]
COMMANDS = [
    *("PGPASSWORD=@ spill", "spill --passphrase @ --api-token=@", "spill https://me:@§h.invalid"),
    *("mysqldump -u me -p@ shop", "curl -u me:@ -H 'X-API-Key: @' -H 'Authorization: Bearer @'"),
    *("""spill -d '{"password":"@"}' 'https://h.invalid/?token=@'""", "sh -xc 'DB_PASS=@ spill'"),
    *("mysql -p@\\%@ shop", "spill %password=@", "/nowhere/$API_TOKEN/run --token @"),
]
ENDINGS = ["", " | cat", " >> job.log 2>&1", " 2>> $API_TOKEN.log; true", " > /dev/null 2>&1"]
SPILL = '#!/bin/sh\n(echo "error: $0 $*"; env; cat; echo "fatal: $API_TOKEN $*") >&2\nexit 1\n'
TOML = """
[defaults]
secrets = ["PIN"]
[jobs.called]
schedule = "@reboot"
call = "fails:main"
params = {{ login = {{ password = "{}" }} }}
notify-command = "tell"
[jobs.listed]
schedule = "@reboot"
command = ["spill", "--db-password", "{}"]
env = {{ API_TOKEN = "{}" }}
"""
PAGES = ["/", "/status", "/runs", "/timeline", "/queue", "/events", "/nodes"]
QUESTIONS = ["status", "ls", "logs -n 999", "events -n 999", "doctor", "ps", "stats", "health"]


class Planter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.secrets = []

    def new(self):
        secret = "".join(self.random.choices(string.ascii_letters, k=self.random.randint(8, 20)))
        self.secrets.append(f"s{secret}7")
        return self.secrets[-1]

    def __call__(self, text):
        """Put a new secret in place of each @, and an @ in place of each §."""
        return re.sub("@", lambda _: self.new(), text).replace("§", "@")

    def leaks_in(self, text):
        found = (re.search(f".{{0,80}}{secret}", text) for secret in self.secrets)
        return [each[0] for each in found if each]


def crontab_of(box, plant, hook):
    """Return the crontab, with the variables shared out among the places that can hold them."""
    places = {"crontab": [], "env": [], "scheduler": []}
    for variable in VARIABLES:
        places[plant.random.choice(list(places))].append(plant(variable))
    box.env |= dict(each.split("=", 1) for each in places["scheduler"])
    box.write("env", "".join("{}='{}'\n".format(*each.split("=", 1)) for each in places["env"]))
    box.write("filed/PLAIN", plant.new())
    url = f"{hook.address}/{plant.new()}"
    hook_command = plant("tell --token @; spill --token @ < /dev/null")
    defaults = f"env-file=env secrets-dir=filed secrets=PIN notify=json://{url} ping=http://{url}"
    lines = [f"# pycron-defaults: {defaults} notify-command='{hook_command}'", "MAILTO=a@b.invalid"]
    text = "\n".join([*lines, *places["crontab"], ""])
    for number, command in enumerate(COMMANDS):
        ending = "" if "%" in command.replace("\\%", "") else plant.random.choice(ENDINGS)
        options = plant("description='as with --password @'")
        text += entry(f"job{number}", "@reboot", plant(command) + ending, options)
    return text + "@reboot " + plant("TOKEN='@ @' spill\n")


def everything_in_redis(redis):
    readers = {b"hash": ["HGETALL"], b"stream": ["XRANGE", "-", "+"], b"zset": ["ZRANGE", 0, -1]}
    readers[b"set"] = ["SMEMBERS"]
    for key in redis.call("KEYS", "*"):
        command, *words = readers.get(redis.call("TYPE", key), ["GET"])
        yield repr(redis.call(command, key, *words))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, int(os.environ.get("LEAK_SEEDS", 1)) + 1))
def test_no_planted_secret_is_stored_sent_or_shown(box, redis, hook, seed):
    plant = Planter(seed)
    for name in ("spill", "mysqldump", "mysql", "curl"):
        box.write(f"bin/{name}", SPILL, 0o755)
    box.write("bin/tell", "#!/bin/sh\ncat >> alerts\n", 0o755)
    box.write("bin/sendmail", f"#!/bin/sh\n{need_program('cat')} >> mail\nspill\n", 0o755)
    box.write("fails.py", "def main(**params):\n    raise ValueError(params)\n")
    box.write("jobs.toml", TOML.format(plant.new(), plant.new(), plant.new()))
    box.env["PATH"] = f"{box.folder}/bin:{box.env['PATH']}"
    password = plant.new()
    redis.call("ACL", "SETUSER", "fleet", "on", f">{password}", "~*", "+@all")
    box.env["PYCRON_FLEET"] = redis.url.replace("//", f"//fleet:{password}@")
    crontab, metrics = crontab_of(box, plant, hook), free_port()
    flags = ["jobs.toml", "--redis", redis.url, "--cluster", "a", "--metrics", metrics]
    site = Site(box, *flags, crontab=crontab)
    jobs = len(COMMANDS) + 3

    until(lambda: len({run["job"] for run in box.runs() if run["ended_at"]}) == jobs)
    until(lambda: len(box.lines("alerts")) >= len(COMMANDS) and "Subject" in box.read("mail"))
    for kind in ("alert", "mail"):
        until(lambda kind=kind: re.search(f"{kind} for .*fatal: ", box.log))
    until(lambda: sum(not path.split("?")[0].endswith("start") for path, *_ in hook.requests) > 9)
    mistakes = plant(
        "API_TOKEN: @\n§dayly mysql -p@\n# pycron: notfy=json://@\n§daily a --token @%@\n"
    )
    box.write("crontab", crontab + mistakes)
    seen = {"reload": str(box.run("reload", expect=1))}
    box.wait_for_journal()
    # The fleet's report is whole once it quotes a job's output and the crontab's mistakes.
    reports = partial(redis.call, "HVALS", "pycron-fleet:{v1}:reports")
    until(lambda: all(text in str(reports()) for text in ("it wrote: ", "crontab:")))

    names = [job["name"] for job in box.jobs()]
    paths = [*PAGES, *(f"/api/{each}" for each in ("status", "events", "doctor", "jobs", "runs"))]
    paths += [f"{kind}/jobs/{name}" for name in names for kind in ("", "/api")]
    paths += [f"/api/jobs/{name}/{part}" for name in names for part in ("why", "show")]
    paths += [f"/runs/{run['id']}{part}" for run in box.runs() for part in ("", "/download")]
    seen |= {path: html.unescape(site.call(path)[1]) for path in paths}
    seen |= {each: str(box.run(*each.split(), expect=None)) for each in QUESTIONS}
    with urllib.request.urlopen(f"http://127.0.0.1:{metrics}/metrics") as reply:
        seen["metrics"] = reply.read().decode()
    seen["redis"] = "".join(everything_in_redis(redis))
    assert "API_TOKEN=***" in seen[f"/runs/{box.runs('listed')[0]['id']}"]
    assert "job0" in seen["metrics"] and "job0" in seen["redis"]
    box.stop()

    stored = (path.read_bytes() for path in box.state.iterdir() if path.is_file())
    seen["journal"] = b"".join(stored).decode("latin-1")
    seen |= {name: box.read(name) for name in ("log", "alerts", "mail")}
    seen["requests"] = json.dumps([body.decode() for _, body, _ in hook.requests])
    leaks = [f"{place}: {leak}" for place, text in seen.items() for leak in plant.leaks_in(text)]
    assert not leaks, "\n".join(leaks)


def test_a_password_that_was_changed_is_named_but_not_shown(box):
    box.write("check", '#!/bin/sh\n[ "$2" = old-secret ]\n', 0o755)
    hook = "notify-command='cat >> alerts'"
    box.start(entry("a", "@manual", "./check --passphrase old-secret", hook))
    box.run("trigger", "a", "--wait")
    box.write("crontab", entry("a", "@manual", "./check --passphrase new-secret", hook))
    box.run("reload")
    box.run("trigger", "a", "--wait", expect=1)
    alert = json.loads(until(lambda: box.read("alerts")))
    assert alert["changes"] == ["a secret in its command, input, params, cwd or hook changed"]
    assert "-secret" not in box.read("alerts")


def test_a_mask_hides_nothing_from_the_error_pattern(box):
    line = entry("a", "@reboot", 'echo "$DB_PASS refused"', "error-pattern='password refused'")
    box.start("DB_PASS=password\n" + line)
    assert box.wait_for("a", "succeeded")[0]["warning"] == "*** refused"


def test_check_shows_a_command_masked(box):
    box.write("crontab", "@reboot mysqldump -phunter22\n")
    assert "-p***" in box.run("check", "--json", "crontab").stdout


def test_the_fleets_password_is_masked_in_what_a_job_prints(box):
    box.write("url", f"redis://:hunter22@127.0.0.1:{free_port()}")
    box.env["PYCRON_FLEET_FILE"] = f"{box.folder}/url"
    box.start(entry("a", "@reboot", "grep -o 'hunter..' url"))
    assert box.wait_for("a", "succeeded")[0]["stdout"].strip() == "***"


@pytest.mark.parametrize(
    "text",
    [
        "# pycron: secrets=PIN\n0 0 30 2 * PIN=hunter22 true\n",
        "# pycron-defaults: secrets=PIN\n@dayly PIN=hunter22 true\n",
        "# pycron: secrets=PIN\n@daily PIN=hunter22 cat %text\n",
        "PIN=hunter22\n# pycron: secrets=PIN\n0 0 30 2 * unlock hunter22\n",
        "PIN=hunter22\n# pycron: secrets=PIN\n@daily unlock hunter22 %text\n",
        "# pycron: tiemout=1 cwd=/PIN=hunter22 secrets=PIN\n@daily true\n",
        "PIN=hunter22\n# pycron: secrets=PIN\n# pycron: tiemout=1 cwd=/hunter22\n@daily true\n",
    ],
)
def test_a_problem_in_a_crontab_hides_what_the_secrets_option_names(box, text):
    box.write("crontab", text)
    done = box.run("check", "--strict", "crontab", expect=1)
    assert "***" in done.stdout + done.stderr
    assert "hunter22" not in done.stdout + done.stderr


def test_a_warning_at_load_hides_what_the_secrets_option_names(box):
    job = '[jobs.a]\nschedule = "@yearly"\nsecrets = ["PIN"]\nenv = { PIN = "hunter33" }\n'
    box.write("jobs.toml", job + 'command = "PIN=hunter22 ls \u2013l hunter33"\n')
    box.start(entry("b", "0 0 30 2 *", "PIN=hunter44 true", "secrets=PIN"), "jobs.toml")
    assert box.stop() == 0
    assert "en dash" in box.log and "never fire" in box.log
    assert "hunter" not in box.log


def test_one_jobs_exemption_does_not_reach_the_next_jobs_warning(box):
    line = "0 0 30 2 * API_TOKEN={} true\n".format
    box.write("crontab", "# pycron: secrets=-API_TOKEN\n" + line("visible") + line("hunter22"))
    done = box.run("check", "crontab")
    assert "API_TOKEN=visible" in done.stdout + done.stderr
    assert "hunter22" not in done.stdout + done.stderr


def test_a_secret_in_cwd_is_neither_shown_nor_stored(box):
    for folder in ("token=hunter22", "hunter33", "token=hunter55"):
        box.write(f"{folder}/file", "")
    text = entry("named", "@reboot", "pwd; pwd >> log", "cwd=token=hunter22")
    text += entry("missing", "@reboot", "true", "cwd=PIN=hunter44 secrets=PIN")
    text += "API_TOKEN=hunter33\n" + entry("valued", "@reboot", "pwd", "cwd=hunter33")
    box.start(text)
    assert "/token=***\n" in box.wait_for("named", "succeeded")[0]["stdout"]
    assert "PIN=***" in box.wait_for("missing", "failed")[0]["reason"]
    box.wait_for("valued", "succeeded")
    task = box.run("submit", "--wait", "-o", "cwd=token=hunter55", "--", "pwd")
    assert "/token=***" in task.stdout
    box.wait_for_journal()

    questions = [*QUESTIONS, "check crontab --json", "doctor crontab", "ls --json", "logs --json"]
    questions += [f"{verb} {job}" for verb in ("show", "why") for job in ("named", "missing")]
    seen = {each: str(box.run(*each.split(), expect=None)) for each in [*questions, "show valued"]}
    assert "token=***" in seen["show named"]
    assert box.stop() == 0
    seen["log"] = box.log
    stored = (path.read_bytes() for path in box.state.iterdir() if path.is_file())
    seen["journal"] = b"".join(stored).decode("latin-1")
    assert [place for place, text in seen.items() if "hunter" in text] == []
