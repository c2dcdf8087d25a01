"""The next fire time. Each library answers in a process of its own, so that it starts cold."""

import json
import random
import statistics
import subprocess
import sys
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from benchmarks.compare import BEST, OURS, Row, Target, in_turns

TITLE = "The next fire time"
NOTE = (
    "Each library is given the same aware datetimes in New York, and its answer is turned into "
    "a timestamp. Figures are geometric means over 11 expressions. Cold is the first answer "
    "in a new process, after the imports; warm is the mean for 1,000 times that it has not seen. "
    "cronsim cannot answer without parsing."
)
ZONE = "America/New_York"
EXPRESSIONS = (
    *("* * * * *", "*/5 * * * *", "0 * * * *", "30 2 * * *", "0 9-17 * * 1-5", "15 3 * * 0"),
    *("0 0 1 * *", "0 0 L * *", "0 12 * * 5#2", "0 0 1 1 *", "7,37 */3 10-20 3-11 *"),
)


def with_pycron():
    from pycron.schedule.parse import parse_schedule
    from pycron.schedule.zones import get_zone

    zone = get_zone(ZONE)

    def parse(text):
        next_after = parse_schedule(text, zone)[0].next_after
        return lambda moment: next_after(int(moment.timestamp()))

    return parse


def with_cronstable():
    from cronstable.cronexpr import CronTab

    def parse(text):
        wait = CronTab(text).next
        return lambda moment: moment.timestamp() + wait(moment)

    return parse


def with_croniter():
    from croniter import croniter

    def parse(text):
        parsed = croniter(text)
        return lambda moment: parsed.get_next(float, moment)

    return parse


def with_cronsim():
    from cronsim import CronSim

    return lambda text: lambda moment: next(CronSim(text, moment)).timestamp()


LIBRARIES = {
    OURS: with_pycron,
    "cronstable": with_cronstable,
    "croniter": with_croniter,
    "cronsim": with_cronsim,
}


def microseconds(library, seed):
    pick, zone = random.Random(seed), ZoneInfo(ZONE)
    parse, times, answers = LIBRARIES[library](), {"warm": [], "first": [], "cold": []}, []

    def moments(count):
        instants = (pick.randrange(1_800_000_000, 1_830_000_000) for _ in range(count))
        return [datetime.fromtimestamp(instant, zone) for instant in instants]

    for text, moment in zip(EXPRESSIONS, moments(len(EXPRESSIONS)), strict=True):
        began = time.perf_counter()
        step, parsed = parse(text), time.perf_counter()
        answers.append(step(moment))
        ended = time.perf_counter()
        times["first"].append(ended - parsed)
        times["cold"].append(ended - began)
    for text in EXPRESSIONS:
        step, earlier, unseen = parse(text), moments(1000), moments(1000)
        list(map(step, earlier))
        began = time.perf_counter()
        list(map(step, unseen))
        times["warm"].append((time.perf_counter() - began) / len(unseen))
    return {key: statistics.geometric_mean(each) * 1e6 for key, each in times.items()}, answers


def next_time(options):
    agreed = set()

    def take(library):
        argv = [sys.executable, "-m", __name__, library, str(options.seed)]
        means, answers = json.loads(subprocess.check_output(argv))
        agreed.add(tuple(map(round, answers)))
        return means

    found = in_turns(options, {name: name for name in LIBRARIES}, take)
    assert len(agreed) == 1, f"the libraries' answers differ: {agreed}"
    return [
        Row("Warm (µs)", found["warm"], Target(BEST, 1 / 2), NOTE),
        Row("From cold (µs)", found["first"], Target(BEST, 1 / 2)),
        Row("From cold, with parsing (µs)", found["cold"]),
    ]


WORKLOADS = [next_time]

if __name__ == "__main__":
    print(json.dumps(microseconds(sys.argv[1], int(sys.argv[2]))))
