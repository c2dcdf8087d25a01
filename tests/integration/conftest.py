from datetime import datetime

import pytest

from tests.harness import PYCRON, until


@pytest.fixture
def cluster(make_box, redis):
    class Cluster:
        shared = make_box()
        flags = ("--redis", redis.url, "--cluster", "shop")

        def add(self, name, text, *flags, url=redis.url, python=PYCRON, **keywords):
            node = make_box()
            node.python = python
            node.env["OUT"] = str(self.shared.folder)
            node.start(
                text, "--redis", url, "--cluster", "shop", "--node", name, *flags, **keywords
            )
            until(lambda: name in [each["name"] for each in node.nodes()])
            return node

        def written(self, name="ticks"):
            return [line.split() for line in self.shared.lines(name)]

        def more(self, count):
            goal = len(self.written()) + count
            until(lambda: len(self.written()) >= goal, 30)

        def slots(self):
            return sorted(
                int(datetime.fromisoformat(line[0]).timestamp()) for line in self.written()
            )

    return Cluster()
