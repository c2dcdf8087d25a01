"""The fast way of output into the log, against a plain statement of the rule."""

import json
import random
import re

import pytest

from pycron.log import formats
from pycron.masking.masker import Masker, Secrets
from pycron.model.job import Job
from pycron.model.run import Run
from pycron.output.output import Output
from pycron.output.run_output import RunOutput
from pycron.schedule.zones import get_zone

UTC = get_zone("UTC")
FIELDS = {"job": "a", "stream": "stdout"}
STAMP = "1970-01-01T00:00:00+00:00"
SECRETS = ["s3cr3t-P@ss", "pässwörd-été"]
PIECES = [
    *(bytes([code]) for code in range(256)),
    *(chr(code).encode() for code in range(0x7E, 0xA4)),
    *(text.encode() for text in ["é", "日本", "🚀", "\u202e", "\u2028", "\ufeff", *SECRETS]),
    *[b"\xed\xb2\x80", b"\xf0\x9f", b"\xc0\x80", b"\xc2", b"\x1b[0m", b' msg="a" '] * 3,
    *[b"\\", b"\\udc", b"\\udc80", b"\\n", b"udc", b'"', b"\r", b"\t", b"\0", b" "] * 6,
    *[b"\n", b"\r\n", b"word", b"1.5"] * 30,
]


def is_control(character):
    return ord(character) < 0x20 or 0x7F <= ord(character) < 0xA0


def in_quotes(text):
    def escape(each):
        return json.dumps(each)[1:-1] if is_control(each) or each in '"\\' else each

    return f'"{"".join(map(escape, text))}"'


def text_line(text):
    shown = (
        f"\\x{ord(each):02x}" if is_control(each) and each != "\t" else each
        for each in text.removesuffix("\r")
    )
    return f"1970-01-01 00:00:00 a stdout| {''.join(shown)}"


def json_line(text):
    head = f'"time": "{STAMP}", "level": "info"'
    return f'{{{head}, "msg": {in_quotes(text)}, "job": "a", "stream": "stdout"}}'


def logrus_json_line(text):
    tail = f'"stream":"stdout","time":"{STAMP}"'
    return f'{{"job":"a","level":"info","msg":{in_quotes(text)},{tail}}}'


def logfmt_line(text, quote=in_quotes):
    return f'time="{STAMP}" level=info msg={quote(text)} job=a stream=stdout'


def logrus_text_line(text):
    is_bare = re.fullmatch(r"[A-Za-z0-9_./@^+-]+", text)
    return logfmt_line(text, str if is_bare else in_quotes)


class Recording:
    passes_through, whole_lines = False, True

    def __init__(self, format):
        self.format, self.logged = format, b""

    def output(self, run, job, stream, lines):
        self.logged += self.format.output(0, lines, FIELDS)

    def holds_up(self, delay, stream):
        return False


@pytest.mark.parametrize(
    ("format", "rule"),
    [
        (formats.Text(UTC, colour=False), text_line),
        (formats.Json(UTC), json_line),
        (formats.Logfmt(UTC), logfmt_line),
        (formats.LogrusJson(UTC), logrus_json_line),
        (formats.LogrusText(UTC), logrus_text_line),
    ],
)
def test_any_bytes_cut_anywhere_are_logged_by_the_rule(format, rule):
    for seed in range(1000):
        chance = random.Random(seed)
        pieces = chance.sample(PIECES, chance.choice([3, 10, 100]))
        data = b"".join(chance.choices(pieces, k=chance.randint(0, 60))) + b"\n"
        log, position = Recording(format), 0
        output = Output(log, save=list)
        run = RunOutput(Run(1, 1, "a", 0), Job("a", "", None, UTC, "true"), wants_mail=False)
        run.find_secrets = lambda: frozenset(SECRETS)
        while position < len(data):
            size = chance.randint(1, chance.choice([1, 5, 500]))
            output.write(run, 1, data[position : position + size])
            position += size
        masked = re.sub("|".join(SECRETS).encode(), b"***", data)
        lines = [line.decode(errors="backslashreplace") for line in masked.split(b"\n")[:-1]]
        assert log.logged.decode() == "".join(f"{rule(line)}\n" for line in lines), seed


def test_a_secret_is_found_anywhere_in_a_flood():
    secrets, filler = Secrets(frozenset([*SECRETS, "пароль"])), b"\0ss@P-t3rc3s 40%\n" * 2000
    cases = [(text.encode(), b"***") for text in [*SECRETS, "s3cr3t-P%40ss", "пароль"]]
    cases += [(b"s3cr3t-P@s!",) * 2, (b"Authorization: abc\n", b"Authorization: ***\n")]
    for written, expected in cases:
        for cut in (0, 1, 20_000, len(filler)):
            before, after = filler[:cut], filler[cut:]
            masked = Masker(secrets).feed(before + written + after, is_complete=True)
            assert masked == before + expected + after
