"""The one way that the layout of the keys in Redis changes, and all that knows an old layout.

New nodes wait until the last old one has gone. Then one script stores the old state in today's
keys, and puts a mark in its place that stops any old node that comes back. The history and the
tasks are moved after it, and only then does a new node join.

To change the layout, raise `records.FORMAT`, and add a module for the layout that is left behind,
named as `v2.py` is, with what `old_cluster.Layout` lists.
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
