"""The jobs of a simulation, and the edits that a deploy brings."""

import re

from tests.simulation.world import job, load

RETRIES = "retries=2 retry-delay=2s"
# A name, its trigger and its options. Each seed takes a few groups, so that they meet often.
GROUPS = [
    [("plain", "@every 2s", "")],
    [("cron", "*/3 * * * * *", RETRIES)],
    [("skips", "@every 2s", f"overlap=skip {RETRIES}")],
    [("lone", "@every 3s", "overlap=skip")],
    [("queues", "@every 3s", "overlap=queue")],
    [("replaces", "@every 7s", f"overlap=replace {RETRIES}")],
    [("left", "@every 4s", f"lock=db {RETRIES}"), ("right", "@every 5s", "lock=db overlap=skip")],
    [("takes-turns", "@every 5s", "lock=db")],
    [("leader", "@every 4s", RETRIES), ("follower", "@after leader", "overlap=queue")],
    [("sharded", "@every 5s", "shards=3"), ("merges", "@after sharded", "")],
    [("split", "@every 6s", f"shards=2 overlap=skip {RETRIES}"), ("joins", "@after split", "")],
    [("everywhere", "@every 5s", "nodes=all overlap=skip"), ("sums", "@after everywhere", "")],
    [
        ("root", "*/4 * * * * *", RETRIES),
        ("east", "@after root", ""),
        ("west", "@after root", RETRIES),
        ("meets", "@after east,west", ""),
    ],
    [("each", "@every 6s", f"nodes=all {RETRIES}")],
    [("tagged", "@every 3s", "tags=gpu")],
    [("rests", "@delay 2s", "retries=1 retry-delay=1s")],
    [("boots", "@reboot", RETRIES)],
    [("all-late", "@every 4s", "catch-up=all")],
    [("last-late", "@every 3s", "catch-up=latest overlap=skip")],
    [("jitters", "@every 4s", "jitter=3s overlap=skip")],
]


def by_first_names(jobs):
    """Undo every rename, which only changes a name's case, so that the promises see one job."""
    return {name.lower(): each for name, each in jobs.items()}


class Crontabs:
    """Every version of one crontab, oldest first, each as its jobs by name."""

    def __init__(self, random):
        self._random = random
        groups = random.sample(GROUPS, random.randint(2, 5))
        self._entries = {name: (trigger, options) for g in groups for name, trigger, options in g}
        self._commands = dict.fromkeys(self._entries, "v0")
        self._leaders = set(
            re.findall(r"[\w-]+", " ".join(each for each, _ in self._entries.values()))
        )
        self.names = list(self._entries)
        self._renamed = set()  # the jobs whose names are written in capitals
        self.versions = []
        self._publish()

    def edit(self):
        """Returns the new version, and the change in words."""
        name = self._random.choice(self.names)
        trigger, options = self._entries[name]
        change = self._random.choice(["a new command", "a new command", "a new period", "removed"])
        is_renamed = self._random.random() < 0.5
        self._renamed ^= {name} if is_renamed else set()
        if name not in self._commands:
            change = "added"
        if change == "removed" and name not in self._leaders and len(self._commands) > 1:
            del self._commands[name]
        elif change == "a new period" and trigger.startswith("@every"):
            self._entries[name] = f"@every {self._random.choice([2, 3, 4, 6])}s", options
        else:
            change = "a new command" if name in self._commands else "added"
            self._commands[name] = f"v{len(self.versions)}"
        return self._publish(), f"{name}: {change}, {is_renamed=}"

    def in_every_version(self, name):
        return all(name in by_first_names(jobs) for jobs in self.versions)

    def _as_written(self, name):
        return name.upper() if name in self._renamed else name

    def _publish(self):
        entries = (
            job(
                self._as_written(name),
                re.sub(r"[\w-]+", lambda word: self._as_written(word[0]), trigger),
                f"{self._commands[name]} {name}",
                f"{options} late-after=5s was={self._as_written(name).swapcase()}",
            )
            for name, (trigger, options) in self._entries.items()
            if name in self._commands
        )
        self.versions.append(load("".join(entries)))
        return self.versions[-1]
