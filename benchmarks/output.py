"""How long a job's output takes to reach the log, for many kinds of text."""

import math
import os
import random
import string
import time
from functools import partial

from benchmarks import measure
from benchmarks.compare import BEST, OURS, Row, Target, in_turns
from benchmarks.measure import scratch
from benchmarks.schedulers import only_at, schedulers
from tests.harness import until

TITLE = "Output, until it is in the log"
NOTE = (
    "Each scheduler gets the same bytes and logs them to a file. Only pycron masks the ten "
    "secrets, of which one is in every thousandth line, and keeps a journal. cronstable has no "
    "JSON form for a job's output."
)
MARK, LAST_LINE = "Qz", b"THE-LAST-LINE"  # each line ends in the mark, by which it is counted
DISTINCT_LINES = 5000
TOKEN_LETTERS = string.ascii_letters.replace(MARK[0], "") + string.digits + "-_/+"
SECRET_NAMES = (
    *("DB_PASSWORD", "API_TOKEN", "APP_SECRET", "SMTP_PASS", "SIGNING_KEY", "GITHUB_TOKEN"),
    *("AWS_SECRET_ACCESS_KEY", "REDIS_PASSWORD", "SLACK_TOKEN", "CLIENT_SECRET"),
)


def word(pick, letters=string.ascii_lowercase):
    return "".join(pick.choices(letters, k=pick.randint(2, 9)))


def ascii_word(pick):
    shapes = ["{}"] * 8 + ["{}={}", '"{}"', "/{}/{}.log", "{}:", "{1}"]
    return pick.choice(shapes).format(word(pick), pick.randrange(10**5))


def accented_word(pick):
    return word(pick, string.ascii_lowercase + "éèàüñçß")


def cjk_word(pick):
    return "".join(chr(pick.randrange(0x4E00, 0x9FA0)) for _ in range(pick.randint(1, 6)))


def coloured_word(pick):
    return pick.choice(["{}", "{}", "\x1b[3{1}m{0}\x1b[0m"]).format(word(pick), pick.randrange(8))


def progress_word(pick):
    return pick.choice(["{}", "{}", "{1}%\r{0}"]).format(word(pick), pick.randrange(100))


# Each has its kind of word, about how many bytes a line has, and how many lines there are.
TEXTS = {
    "ASCII": (ascii_word, 70, 1_000_000),
    "accented text": (accented_word, 70, 200_000),
    "CJK": (cjk_word, 70, 200_000),
    "colour codes": (coloured_word, 70, 200_000),
    "carriage returns": (progress_word, 70, 200_000),
    "about 10 bytes": (word, 10, 200_000),
    "4,000 bytes": (ascii_word, 4000, 5000),
}


def made_up_secrets(pick):
    lengths = {name: pick.randint(16, 40) for name in SECRET_NAMES}
    return {name: "".join(pick.choices(TOKEN_LETTERS, k=size)) for name, size in lengths.items()}


def text(pick, make_word, width, count, secrets):
    """Every tenth word is an id in the secrets' letters, so that none is ruled out cheaply."""
    words = [
        make_word(pick) if n % 10 else word(pick, TOKEN_LETTERS) for n in range(DISTINCT_LINES)
    ]
    lines = []
    for number in range(min(count, DISTINCT_LINES)):
        line = b"" if number % 1000 else pick.choice(secrets).encode() + b" "
        while len(line) < width - 6:
            line += pick.choice(words).encode() + b" "
        lines.append(line + MARK.encode() + b"\n")
    whole, rest = divmod(count, len(lines))
    return b"".join(lines) * whole + b"".join(lines[:rest]) + LAST_LINE + b"\n"


def wait_for_the_last_line(log):
    """When it came, or if it is dropped, when the log last grew."""
    size, grew_at = 0, time.perf_counter()
    while (now := time.perf_counter()) - grew_at < 5:
        if (new_size := os.fstat(log).st_size) > size:
            size, grew_at = new_size, now
            if LAST_LINE in os.pread(log, 4096, max(0, size - 4096)):
                break
        time.sleep(0.001)
    return grew_at


def flood(options, start, texts, secrets):
    """Each text has a run of its own, which waits at a gate until the one before is in the log."""
    found = {}
    with scratch() as box:
        box.env |= secrets
        schedule, jobs = only_at(measure.window(1, 0.8 * options.patience)), []
        for number, (path, _) in enumerate(texts.values()):
            os.mkfifo(box.folder / f"gate{number}")
            once = f"mkdir ran{number} || exit 0"
            jobs.append((schedule, f"{once}; read go < gate{number}; exec cat {path}"))
        start(box, jobs)
        until(lambda: len(list(box.folder.glob("ran*"))) == len(jobs), 70, every=0.02)
        for number, (name, (_, count)) in enumerate(texts.items()):
            time.sleep(0.1)
            with open(box.folder / "log", "r+b") as log:
                log.truncate()
                began = time.perf_counter()
                box.write(f"gate{number}", "\n")
                taken = wait_for_the_last_line(log.fileno()) - began
                logged = log.read()
            share = logged.count(MARK.encode()) / count
            found[name, "share"] = share
            found[name, "time"] = taken / share * 1000 if share else math.inf
            found[name, "secrets"] = sum(each.encode() in logged for each in secrets.values())
    return found


def rows(options, as_json):
    pick, texts = random.Random(options.seed), {}
    secrets = made_up_secrets(pick)
    sides = schedulers(options, "supercronic", *["cronstable"] * (not as_json))
    if as_json:
        sides = {name: partial(start, as_json=True) for name, start in sides.items()}
    with scratch() as shelf:
        for name, (make_word, width, count) in TEXTS.items():
            path, count = shelf.folder / str(len(texts)), max(1, round(count * options.scale))
            path.write_bytes(text(pick, make_word, width, count, list(secrets.values())))
            texts[name] = path, count
        found = in_turns(options, sides, lambda start: flood(options, start, texts, secrets))
    for name, (_, count) in texts.items():
        shares, title = found[name, "share"], f"{count:,} lines of {name}{', as JSON' * as_json}"
        assert shares[OURS] == 1 and not found[name, "secrets"][OURS], (title, found)
        losses = (
            f"{side} logged {share:.1%} of the {title}, and its time is scaled up to all."
            for side, share in shares.items()
            if share != 1
        )
        yield Row(f"{title} (ms)", found[name, "time"], Target(BEST, 1), " ".join(losses) or NOTE)


def as_text(options):
    return rows(options, as_json=False)


def as_json(options):
    return rows(options, as_json=True)


WORKLOADS = [as_text, as_json]
