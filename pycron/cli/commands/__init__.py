"""Every command, under what a user is trying to do. The help and the manual keep this order."""

import sys
from collections.abc import Callable
from typing import Any

# Each command is the function of its name in its module, or else the one named `command`.
GROUPS = {
    "Start here": {"check": "check", "run": "run", "ls": "ls", "logs": "logs", "status": "status"},
    "Write jobs": {
        "edit": "edit",
        "next": "preview",
        "simulate": "simulate",
        "doctor": "doctor",
        "notify-test": "notify",
        "convert": "convert",
    },
    "Find out more": {
        name: name for name in ("why", "show", "ps", "events", "stats", "health", "nodes", "web")
    },
    "Run something now": {
        "trigger": "trigger",
        "submit": "submit",
        "rerun": "past",
        "backfill": "past",
    },
    "Control the scheduler": dict.fromkeys(
        ["pause", "resume", "kill", "ack", "reload", "stop"], "control"
    ),
    "Install, or replace a cron": {
        "service": "service",
        "install-shims": "shims",
        "compat": "shims",
    },
}
COMMANDS = {name: module for group in GROUPS.values() for name, module in group.items()}


def load(name: str) -> Callable[..., Any]:
    """Only the command that was asked for is imported, to keep start-up short."""
    __import__(path := f"{__name__}.{COMMANDS[name]}")  # importlib would have to be loaded first
    members = vars(sys.modules[path])
    command: Callable[..., Any] = members.get(name.replace("-", "_")) or members["command"]
    return command
