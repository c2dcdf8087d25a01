"""A crontab drawn from a seed, and the edits that it goes through."""

import re
from pathlib import Path

DAYS = Path(__file__).with_name("days.txt")
# Any two of these share slots, so any two jobs on them can be joined.
SCHEDULES = ["*/10 * * * *", "*/20 * * * *", "@every 30m", "0 * * * *", "0 * * * *", "0 0 * * *"]
SHORTEST_PERIOD = 600
_NAME = r"(?<=[ =,])[a-z](?=[ ,]|$)"
UNJOINABLE = ["@delay 20m", "@manual"]
FOR_ANY_JOB = {
    "overlap": ["skip", "skip", "queue", "replace"],
    "retries": ["1 retry-delay=1m", "2 retry-delay=12m"],
    "timeout": ["5m", "30m"],
    "shards": ["2", "3"],
    "lock": ["db"],
    "priority": ["1"],
    "skip-codes": ["3"],
    "skip-on": [DAYS],
    "only-on": [DAYS],
    "starts": ["2027-01-04T23:05"],
    "ends": ["2027-01-05T01:05"],
    "jitter": ["1m", "25m"],
    "enabled": ["false"],
    "late-after": ["2m", "45m", "none"],
}
FOR_HEADS = {
    "catch-up": ["latest", "all", "all", "all catch-up-within=1h", "latest catch-up-within=25m"],
    "initial-delay": ["25m"],
    "run-at-start": ["true"],
}
FOR_FOLLOWERS = {"after-on": ["failure", "any", "any"]}
FEATURES = [*FOR_ANY_JOB, *FOR_HEADS, *FOR_FOLLOWERS, "needs"]


class Crontab:
    """Each seed uses only a few features, so that those meet often."""

    def __init__(self, random):
        self.random = random
        self._features = random.sample(FEATURES, random.randint(1, 6))
        self._features += random.sample(["overlap", "catch-up", "after-on", "needs"], 1)
        self.renamed = set()  # the jobs whose names are written in capitals
        self.entries = {}  # a trigger and options, by name
        for _ in range(random.randint(1, 6)):
            self._add()

    def __str__(self):
        lines = []
        for name, (trigger, options) in self.entries.items():
            words = " ".join(f"{key}={value}" for key, value in options.items())
            lines += [f"# pycron: name={name} {words}", f"{trigger} work"]
            lines[-2:] = [re.sub(_NAME, self._as_written, line) for line in lines[-2:]]
            lines[-1] += f" {name}"
        return "\n".join(lines) + "\n"

    def _as_written(self, found):
        return found[0].upper() if found[0] in self.renamed else found[0]

    def rename(self):
        """Give some jobs other names, and return the new ones by the old."""
        chosen = self.random.sample(list(self.entries), self.random.randint(1, len(self.entries)))
        old = [name.upper() if name in self.renamed else name for name in chosen]
        self.renamed ^= set(chosen)
        return {name: name.swapcase() for name in old}

    def edit(self):
        """Change one thing, and return the change in words."""
        random = self.random
        name = random.choice(list(self.entries))
        trigger, options = self.entries[name]
        change = random.choice(["add", "remove", "enabled", "enabled", "options", "trigger"])
        if change == "add":
            name = self._add()
        elif change == "remove" and name == list(self.entries)[-1] and name != "a":
            del self.entries[name]
            return f"{name} is removed"
        elif change == "enabled":
            options["enabled"] = "true" if options.get("enabled") == "false" else "false"
        elif change == "trigger":
            trigger = self._trigger(name)
            self.entries[name] = trigger, self._options(name, trigger)
        else:
            self.entries[name] = trigger, self._options(name, trigger)
        return f"{name} is now {self.entries[name]}"

    def _add(self):
        name = chr(ord("a") + len(self.entries))
        trigger = self._trigger(name)
        self.entries[name] = trigger, self._options(name, trigger)
        return name

    def _trigger(self, name):
        random, earlier = self.random, [each for each in self.entries if each < name]
        if earlier and random.random() < 0.65:
            steps = random.sample(earlier, min(len(earlier), random.choice([1, 1, 2, 2, 3])))
            return "@after " + ",".join(sorted(steps))
        return random.choice(UNJOINABLE if random.random() < 0.1 else SCHEDULES)

    def _options(self, name, trigger):
        random, earlier = self.random, [each for each in self.entries if each < name]
        own = FOR_FOLLOWERS if trigger.startswith("@after") else FOR_HEADS
        choices = FOR_ANY_JOB | own | {"needs": earlier}
        if trigger.startswith("@every"):
            choices.pop("initial-delay")  # which would move its slots at each start
        keys = [key for key in self._features if choices.get(key) and random.random() < 0.45]
        return {key: random.choice(choices[key]) for key in keys}
