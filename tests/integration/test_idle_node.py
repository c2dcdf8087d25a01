"""What a node does while nothing happens."""

from pycron.client.connection import Connection
from pycron.client.queries.nodes import list_nodes
from tests.harness import entry, until


def test_heartbeats_reach_readers_without_a_write_to_the_journal(box, redis):
    box.start(entry("a", "@manual", "true"), "--redis", redis.url, "--cluster", "shop")

    def unstored_seconds():
        with Connection(str(box.state)) as connection:
            shown = [node.info for node in list_nodes(connection)]
            stored = connection.cluster().nodes
        return shown[0].seen_at - stored[0].seen_at if shown and stored else 0

    until(lambda: unstored_seconds() > 1.5)
