"""Upgrading a cluster whose keys in Redis are in an older release's format, or *layout*.

New nodes wait until the last old one has gone. Then one script stores the old state in today's
keys, and puts a mark in its place that stops any old node that comes back. The history and the
tasks are moved after it, and only then does a new node join.

To change the layout, raise `records.FORMAT`, and add a module like `v2.py` that reads the outgoing
layout. `old_cluster.Layout` lists what that module must provide.
"""

from pycron.cluster.layouts.old_cluster import AlreadyImportedError, OldCluster, Stage
from pycron.cluster.layouts.upgrade import ORDERS_HINT, Upgrade, describe_old_cluster

__all__ = [
    "ORDERS_HINT",
    "AlreadyImportedError",
    "OldCluster",
    "Stage",
    "Upgrade",
    "describe_old_cluster",
]
