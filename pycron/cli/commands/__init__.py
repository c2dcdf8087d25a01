"""Lists every command, grouped by what a user is trying to do, in the order of the help."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# For each group of the help: {command: its module}. The module has a function named after the
# command.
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
        name: name
        for name in ("why", "show", "ps", "events", "stats", "health", "nodes", "fleet", "web")
    },
    "Run something now": {
        "trigger": "trigger",
        "submit": "submit",
        "rerun": "past",
        "backfill": "past",
    },
    "Control the scheduler": dict.fromkeys(
        ["pause", "resume", "kill", "ack", "reload", "restart", "stop"], "control"
    ),
    "Install, or replace a cron": {
        "service": "service",
        "install-shims": "shims",
        "compat": "shims",
    },
}
COMMANDS = {name: module for group in GROUPS.values() for name, module in group.items()}

# For these commands, every word from the first argument on belongs to another program, even a word
# that starts with a dash.
PASS_WORDS_ON = ("submit", "compat")


def load(name: str) -> Callable[..., Any]:
    """Import a command's module, and return its function."""
    module = import_module(f"{__name__}.{COMMANDS[name]}")
    function: Callable[..., Any] = getattr(module, name.replace("-", "_"))
    return function
