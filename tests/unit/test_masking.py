import json
import random
import re
from urllib.parse import quote, quote_plus

import pytest

from pycron.config import pipefail
from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.errors import PycronError
from pycron.masking.masker import Masker, Secrets
from pycron.masking.spans import secret_forms_in
from pycron.model.job import Job
from pycron.model.options import DEFAULTS
from pycron.model.secrets import masked_command, secrets_among
from pycron.output.values import parse_values
from tests.simulation.world import UTC

ODD = "it's-a\"pw 42/é"
KEY = '{\n  "key": "abcdef123456"\n}\n'
SECRETS = Secrets(frozenset([ODD, KEY, "postgres", "abc-123", "abc-123-456", "456-xyz", "short"]))
SAME = None
CODES = (
    *("\x1b[K", "\x1b[2K", "\x1b[?25h", "\x1b[0;m", "\x1b[0;K", "\x1b[;H", "\x1b[2 q", "\x1b7"),
    *("\x1b[39;49;00m", "\x1b(B\x1b[m", "\x1b[1;38;2;255;255;255;48;2;255;255;255m"),
    *("\x1b(B", "\x1b[1;38;2;255;255;255m"),
)
LONG_CODE = "\x1b[1;38;2;255;255;255;48;2;255;255;255;58;2;255;255;255m"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"a {ODD} b {quote(ODD)} {quote_plus(ODD)}", "a *** b *** ***"),
        (json.dumps([ODD]), '["***"]'),
        ("postgres postgresql mypostgres %3Apostgres", "*** postgresql mypostgres %3A***"),
        ("abc-123 abc-123-456-xyz abc-123-4 abc-12", "*** *** ***-4 abc-12"),
        (KEY, "{\n  ***\n}\n"),
        ('{\n  "other": "short"\n}\n', SAME),
        (f"> Authorization: Basic {'x' * 200}\r\nnext", "> Authorization: ***\r\nnext"),
        ("authorization:\nnext", SAME),
        ("Error in authorization: account 42 is locked", SAME),
        ("sent authorization: Bearer abc.def", "sent authorization: Bearer ***"),
        (
            "a abc\x1b[01;31m\x1b[K-12\x1b[m\x1b[K3 b \x1b[1mabc\x1b[m-1",
            "a *** b \x1b[1mabc\x1b[m-1",
        ),
        ("\x1b[1mpost\x1b[0mgres post\x1b[1mgresql", "\x1b[1m*** post\x1b[1mgresql"),
        ("Shop::Authorization::Denied for order 7", SAME),
        (f"a{LONG_CODE}postgres", f"a{LONG_CODE}***"),
        *((f"a{code}postgres", f"a{code}***") for code in (*CODES, "\\x00", "\\u001b[1m")),
        *((f"Authorization{code}: Basic abc", f"Authorization{code}: ***") for code in CODES),
        *(
            (f'"Authorization{code}"{code}: "a"', f'"Authorization{code}"{code}: ***')
            for code in CODES
        ),
    ],
)
def test_output_is_masked_alike_wherever_it_is_split(text, expected):
    data, chance = text.encode(), random.Random(1)
    for most in [1, len(data), *range(2, 40)]:
        masker, position, masked = Masker(SECRETS), 0, b""
        while position < len(data):
            size = chance.randint(1, most)
            masked += masker.feed(data[position : position + size])
            position += size
        assert (masked + masker.feed(b"", is_complete=True)).decode() == (expected or text)


@pytest.mark.parametrize("secret", [ODD, "abc-123", "/a b/c d/longest", "longest/a b", "a!b@c#d$"])
def test_every_spelling_is_masked_anywhere_in_a_flood(secret):
    flood, secrets = "an ordinary line\n" * 2000, Secrets(frozenset([secret]))
    for spelling in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1]):
        for text in (f"@{flood}", f"{flood}@", f"{flood}@{flood}@ @{flood}"):
            assert secrets.masked(text.replace("@", spelling)) == text.replace("@", "***")


def test_only_the_likely_start_of_a_secret_waits():
    masker = Masker(SECRETS)
    assert masker.feed(b"50% done") == b"50% done"
    assert masker.feed(b" ab") + masker.release_if_harmless() == b" ab"
    assert masker.feed(b"c-1") + masker.release_if_harmless() == b""
    assert masker.feed(b"23\n") == b"***\n"


def test_a_key_whose_line_breaks_are_spelled_out_is_masked_once_they_are_put_back():
    key = Secrets(frozenset([r"--BEGIN KEY--\nMIIEvQIBADAN\n--END KEY--"]))
    assert key.masked("--BEGIN KEY--\nMIIEvQIBADAN\n--END KEY--") == "***\n***\n***"


def test_a_result_stays_json():
    masked = Secrets(frozenset(["123456", ODD])).masked_json(json.dumps([123456, 7, {"a": ODD}]))
    assert json.loads(masked) == ["***", 7, {"a": "***"}]


@pytest.mark.parametrize(
    "name",
    [
        *("BORG_PASSPHRASE", "DBPASS", "APIKEY", "DB_PASSWORD_PROD", "MYSQL_PWD", "apiKey"),
        *("X-API-Key", "REDISCLI_AUTH", "SECRET_KEY_BASE", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"),
        *("GITHUB_TOKEN_2", "DB_PASSWORD_READ_USER", "--client-secret"),
    ],
)
def test_a_secrets_name(name):
    assert list(secrets_among([(name, "hunter22")], DEFAULTS)) == ["hunter22"]
    assert masked_command(f"x {name}=hunter22", DEFAULTS) == f"x {name}=***"


@pytest.mark.parametrize(
    ("name", "value", "secrets"),
    [
        ("API_KEYS", "0123456789,abcdefghij", {"0123456789,abcdefghij"}),
        ("VAULT_SECRET_ID", "01234567-89ab-cdef", {"01234567-89ab-cdef"}),
        ("TOKEN_ISSUER", "example.com", set()),
        ("DB", "postgres://app:ab/c+d@db/app", {"ab/c+d"}),
        ("DOCS", "https://host:8080/users/@me", set()),
        ("BLOB", "https://a/b?sv=1&sig=0123456789abcdefg", {"0123456789abcdefg"}),
        ("MAX_TOKENS", "1000000", set()),
        ("DB", "me:hunter22@tcp(db:3306)/shop", {"hunter22"}),
        ("SLACK_WEBHOOK_URL", "https://chat/T1", {"https://chat/T1"}),
        ("SENTRY_DSN", "https://1a2b3c4d@h/1", {"https://1a2b3c4d@h/1", "1a2b3c4d"}),
        ("REMOTE", "https://glpat-abc123@h/r", {"glpat-abc123"}),
        ("CONNINFO", "host=db password='a b c d'", {"'a b c d'", "a b c d"}),
        ("APP_KEY", "base64:0123456789abcdef", {"base64:0123456789abcdef"}),
        ("S3_KEY", "exports/orders.csv", set()),
        ("DB_PASSWORD_FILE", "/run/secrets/db", set()),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/google/account.json", set()),
        *((name, "ordinary", set()) for name in ("OLDPWD", "BYPASS", "TOKEN_URL", "SSH_AUTH_SOCK")),
        *(
            (name, "ordinary", set())
            for name in ("KEYBOARD", "AUTHOR", "GIT_ASKPASS", "WEBHOOK_MODE")
        ),
    ],
)
def test_the_secrets_in_a_variable(name, value, secrets):
    assert set(secrets_among([(name, value)], DEFAULTS)) == secrets


@pytest.mark.parametrize(
    "line", ["S3_KEY=exports/orders.csv", "FILE=/backups/postgres-1.sql", "PAGE_TOKEN=abc123456"]
)
def test_a_guess_does_not_refuse_a_value_that_is_handed_on(line):
    assert parse_values(line.encode(), frozenset(["postgres"]), DEFAULTS)


@pytest.mark.parametrize(
    "line",
    [
        "API_TOKEN: hunter22",
        "export API_TOKEN hunter22",
        "@daily mysql -phunter22%hunter22 db",
        "@daily PGPASSWORD=hunt%er22 psql",
        "@dayly curl -u me:hunter22 x",
        "# pycron: notify-on=output notify=json://hunter22",
    ],
)
def test_a_problem_quotes_no_secret(line):
    loaded = parse_texts({Source("crontab"): line + "\n"}, Context(UTC, 0))
    assert loaded.problems
    assert not re.search("hunt|er22", "".join(map(str, loaded.problems)))
    assert ("notify-on=output" in str(loaded.problems[0])) == ("notify" in line)


def test_ordinary_variables_are_not_secret():
    variables = {"SORT_KEY": "created_at", "MAX_TOKENS": "100000", "PWD": "/srv/shop"}
    variables |= {"A_TOKEN": "exempt", "MINE": "listed", "DB": "pg://me:p%40ssword@db/x"}
    options = DEFAULTS._replace(secrets=("MINE", "-A_TOKEN"))
    assert set(secrets_among(variables.items(), options)) == {"listed", "p%40ssword", "p@ssword"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "PGPASSWORD='a b c d' psql; x --api-token=abcdef",
            "PGPASSWORD=*** psql; x --api-token=***",
        ),
        ("x pg://me:hunter22@db -H 'Bearer abc.def'", "x pg://me:***@db -H 'Bearer ***'"),
        ('x -e "DB_PASS=a b c d" y', 'x -e "DB_PASS=***" y'),
        ("sh -c 'A_TOKEN=abcdef y'", "sh -c 'A_TOKEN=*** y'"),
        ('A_TOKEN="$(cat file)" x --sort-key=created_at --password=$DB_PASS', SAME),
        ("x --token abcdef y --db-password  'a b c d'|z", "x --token *** y --db-password  ***|z"),
        (
            "sh -c 'x -password hunter22' --pass \\\n abcdef",
            "sh -c 'x -password ***' --pass \\\n ***",
        ),
        ("x --API-KEY 0123456789abcdef --token /K7MD+G/bP", "x --API-KEY *** --token ***"),
        ("x --password --token abcdef", "x --password --token ***"),
        ("x --token-file secrets --password-stdin registry --key-id 31234567890123456", SAME),
        ("pg_dump --no-password orders; x --ask-vault-pass site.yml --sort-key created_at", SAME),
        ("x --ssh-key ~/.ssh/id_ed25519 --key client-private.pem --secret /run/secrets/a", SAME),
        ('x --token "$A_TOKEN" --token $(cat a) --password >output; get-token staging', SAME),
        (
            "borg init --passphrase x; PGPASSWORD=abc psql",
            "borg init --passphrase ***; PGPASSWORD=*** psql",
        ),
        ("curl -fsu me:pw a; curl --user 'me:a b' c", "curl -fsu me:*** a; curl --user 'me:***' c"),
        ("mysqldump -u me -p'a;b' db | mysql -pxy", "mysqldump -u me -p*** db | mysql -p***"),
        (
            "sshpass -p pw ssh -p 22 a; redis-cli -a pw",
            "sshpass -p *** ssh -p 22 a; redis-cli -a ***",
        ),
        (
            "curl -H 'X-API-Key: a b' -H \"Cookie: s=1\"",
            "curl -H 'X-API-Key: ***' -H \"Cookie: ***\"",
        ),
        (
            """x -d '{"password":"a\\"b", "n": "c"}""" + "'",
            """x -d '{"password":"***", "n": "c"}""" + "'",
        ),
        (r"""x -d "{\"apiKey\": \"ab\"}" y""", r"""x -d "{\"apiKey\": \"***\"}" y"""),
        (
            "x 'https://a/?api_key=abc&b=1' https://ghp_a1b2c3@h/r",
            "x 'https://a/?api_key=***&b=1' https://***@h/r",
        ),
        (
            "x 'Server=db;Pwd=abc;' 'host=db password=abc'",
            "x 'Server=db;Pwd=***;' 'host=db password=***'",
        ),
        ("x https://hooks.slack.com/services/T0/B0/abc", "x https://hooks.slack.com/services/***"),
        ('curl -u "me:$PW" -H "X-Token: $T" -H "Authorization: Bearer $T"; mysql -p"$PW"', SAME),
        ("mysqldump -P 3306 -p db | sort -u; mkdir -p a; curl -u me a; ffmpeg -pass 2", SAME),
        ("echo 'token: expired'; git pull https://deploy@h/r ssh://git1234@h/r", SAME),
        (
            "find /backups/mysql -mtime +7 -print; /usr/bin/mysql -pa",
            "find /backups/mysql -mtime +7 -print; /usr/bin/mysql -p***",
        ),
        ("x --password hunter.two --token a1.b2c3", "x --password *** --token ***"),
        ("x --password db.txt --key exports/2027/orders.csv", SAME),
        ("mysqldump -pMyPassword orders", "mysqldump -p*** orders"),
        ("sshpass -e scp -p report.csv h:; sshpass -f pw ssh -p 2222 h", SAME),
        ("x --password\nbackup --password; backup --token #comment", SAME),
    ],
)
def test_commands_are_masked(command, expected):
    assert masked_command(command, DEFAULTS) == (expected or command)


def test_a_flags_value_is_masked_in_output_too():
    assert "a b c d" in set(secret_forms_in("x --token 'a b c d'"))


def test_a_secret_variables_value_is_masked_in_the_command():
    variables = {"A_TOKEN": "abc-123", "PGPASSWORD": "postgres", "B": "public", "B_PASS": "x"}
    command = "x -pabc-123 postgres /postgresql public $A_TOKEN"
    job = Job("a", "", None, None, command, variables=variables)
    assert job.shown_command == "x -p*** *** /postgresql public $A_TOKEN"
    job = job._replace(options=DEFAULTS._replace(secrets=("B", "-A_TOKEN")))
    assert job.shown_command == "x -pabc-123 *** /postgresql *** $A_TOKEN"
    assert job._replace(options=DEFAULTS._replace(mask=False)).shown_command == command


def test_pipefail_needs_a_shell_that_has_it(monkeypatch):
    monkeypatch.setattr(pipefail, "_SH", "false")
    monkeypatch.setattr(pipefail, "_BASH", ())
    with pytest.raises(PycronError, match="no bash"):
        pipefail.pipefail_shell("/bin/sh")
