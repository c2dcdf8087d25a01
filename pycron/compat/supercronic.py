"""Turns supercronic's flags into pycron's settings, so that pycron can stand in for it.

Its flags follow Go's rules: a flag starts with one dash or two, and all flags come before the file.
"""

import os
import sys
import time
from typing import Any, NoReturn

from pycron import __version__
from pycron.errors import UsageError
from pycron.model.run import FOREVER
from pycron.model.settings import Settings

_SWITCHES = (
    *("debug", "quiet", "json", "version", "test", "inotify", "no-reap", "overlapping"),
    *("split-logs", "passthrough-logs"),
)
_FLAGS_WITH_VALUES = (
    "prometheus-listen-address",
    "sentry-dsn",
    "sentry-environment",
    "sentry-release",
    "sentryDsn",
)
_FLAGS = _SWITCHES + _FLAGS_WITH_VALUES
_USAGE = f"usage: supercronic [OPTIONS] CRONTAB, with any of -{' -'.join(_FLAGS)}"
_METRICS_PORT = 9746
_TRUE = ("", "1", "t", "true")  # a switch with no value is on
_FALSE = ("0", "f", "false")


def _read_flags(words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Parse the leading flags. Return their values by name, and the words after them."""
    flags: dict[str, Any] = {}
    while words and words[0].startswith("-") and words[0] != "-":
        word, *words = words
        if word == "--":
            break
        name, has_equals, value = word.removeprefix("-").removeprefix("-").partition("=")
        if name in _SWITCHES and value.lower() in _TRUE + _FALSE:
            flags[name] = value.lower() in _TRUE
        elif name in _FLAGS_WITH_VALUES and (has_equals or words):
            flags[name] = value if has_equals else words.pop(0)
        elif name in ("h", "help"):
            print(_USAGE)
            sys.exit(0)
        else:
            problem = "lacks a valid value" if name in _FLAGS else "is not defined"
            raise UsageError(f"flag -{name} {problem}", _USAGE)
    return flags, words


def supercronic(words: list[str]) -> dict[str, Any]:
    """Return the fields of `Settings` that these arguments ask for. -version and -test exit."""
    flags, paths = _read_flags(words)
    if flags.get("version"):
        print(f"pycron {__version__}, standing in for supercronic")
        sys.exit(0)
    if len(paths) != 1:
        raise UsageError("supercronic takes one crontab", _USAGE)
    settings = {
        "paths": paths,
        "dialect": "supercronic",
        "program": "supercronic",
        "grace": FOREVER,  # when it is stopped, supercronic waits for its jobs without a limit
        "log_style": "supercronic",
        "log_format": "json" if flags.get("json") else "logfmt",
        "log_level": _log_level(flags),
        "split_logs": flags.get("split-logs", False),
        "passthrough": flags.get("passthrough-logs", False),
        "defaults": {"overlap": "allow"} if flags.get("overlapping") else {},
        "sentry": _sentry_settings(flags),
    }
    address = flags.get("prometheus-listen-address")
    if address:
        settings["metrics"] = _metrics_address(address)
    if flags.get("test"):
        _test(Settings(**settings))
    return settings


def _log_level(flags: dict[str, Any]) -> str:
    if flags.get("quiet"):
        return "warning"
    return "debug" if flags.get("debug") else "info"


def _metrics_address(address: str) -> str:
    """Complete an address to HOST:PORT, with the defaults that supercronic has."""
    host, has_colon, port = address.rpartition(":")
    is_bare_ipv6 = address.endswith("]")
    if not has_colon or is_bare_ipv6:
        return f"{address}:{_METRICS_PORT}"
    return f"{host or '0.0.0.0'}:{port}"  # to Go, no host means every interface


def _sentry_settings(flags: dict[str, Any]) -> dict[str, str] | None:
    """Return the Sentry settings from the flags or the environment, or None if there is no DSN."""
    dsn = flags.get("sentry-dsn") or flags.get("sentryDsn") or os.environ.get("SENTRY_DSN")
    if not dsn:
        return None
    if not dsn.startswith(("http://", "https://")):
        raise UsageError("the Sentry DSN is not a URL", "it looks like https://KEY@HOST/PROJECT")
    sentry = {"dsn": dsn}
    for key in ("environment", "release"):
        value = flags.get(f"sentry-{key}") or os.environ.get(f"SENTRY_{key.upper()}")
        if value:
            sentry[key] = value
    return sentry


def _test(settings: Settings) -> NoReturn:
    """Check the crontab for -test, log the result as supercronic would, and exit."""
    from pycron.config.load import Loader
    from pycron.log.logfile import LogFile
    from pycron.log.supercronic import SupercronicLog

    loader = Loader(settings)
    loaded = loader.load(int(time.time()))
    log = SupercronicLog(settings, loader.zone, stdout=LogFile(1), events=None)
    log.loaded(loaded.jobs)
    for problem in loaded.problems:
        log.problem(problem)
    if not loaded.errors:
        log.say("info", "crontab is valid")
    log.close()
    sys.exit(1 if loaded.errors else 0)
