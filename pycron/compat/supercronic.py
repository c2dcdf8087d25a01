"""supercronic's flags, which follow Go's rules: one dash or two, and none after the file."""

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
_VALUES = (
    "prometheus-listen-address",
    "sentry-dsn",
    "sentry-environment",
    "sentry-release",
    "sentryDsn",
)
_USAGE = f"usage: supercronic [OPTIONS] CRONTAB, with any of -{' -'.join(_SWITCHES + _VALUES)}"
_METRICS_PORT = 9746


def _read_flags(words: list[str]) -> tuple[dict[str, Any], list[str]]:
    flags: dict[str, Any] = {}
    while words and words[0].startswith("-") and words[0] != "-":
        word, *words = words
        if word == "--":
            break
        name, has_value, value = word.removeprefix("-").removeprefix("-").partition("=")
        if name in _SWITCHES and value.lower() in ("", "1", "t", "true", "0", "f", "false"):
            flags[name] = value.lower() not in ("0", "f", "false")
        elif name in _VALUES and (has_value or words):
            flags[name] = value if has_value else words.pop(0)
        elif name in ("h", "help"):
            print(_USAGE)
            sys.exit(0)
        else:
            problem = "lacks a valid value" if name in _SWITCHES + _VALUES else "is not defined"
            raise UsageError(f"flag -{name} {problem}", _USAGE)
    return flags, words


def supercronic(words: list[str]) -> dict[str, Any]:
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
        "grace": FOREVER,
        "log_style": "supercronic",
        "log_format": "json" if flags.get("json") else "logfmt",
        "log_level": "warning" if flags.get("quiet") else "debug" if flags.get("debug") else "info",
        "split_logs": flags.get("split-logs", False),
        "passthrough": flags.get("passthrough-logs", False),
        "defaults": {"overlap": "allow"} if flags.get("overlapping") else {},
        "sentry": _sentry(flags),
    }
    if address := flags.get("prometheus-listen-address"):
        host, has_port, port = address.rpartition(":")
        if not has_port or address.endswith("]"):
            host, port = address, _METRICS_PORT
        settings["metrics"] = f"{host or '0.0.0.0'}:{port}"  # to Go, no host means every interface
    if flags.get("test"):
        _test(Settings(**settings))
    return settings


def _sentry(flags: dict[str, Any]) -> dict[str, str] | None:
    flags = {**flags, "sentry-dsn": flags.get("sentry-dsn") or flags.get("sentryDsn")}
    keys = ("dsn", "environment", "release")
    values = {
        key: flags.get(f"sentry-{key}") or os.environ.get(f"SENTRY_{key.upper()}") for key in keys
    }
    if values["dsn"] and not values["dsn"].startswith(("http://", "https://")):
        raise UsageError("the Sentry DSN is not a URL", "it looks like https://KEY@HOST/PROJECT")
    return {key: value for key, value in values.items() if value} if values["dsn"] else None


def _test(settings: Settings) -> NoReturn:
    from pycron.config.load import Loader
    from pycron.log.logfile import LogFile
    from pycron.log.supercronic import SupercronicLog

    loader = Loader(settings)
    loaded = loader.load(int(time.time()))
    log = SupercronicLog(settings, loader.zone, LogFile(1), None)
    log.loaded(loaded.jobs)
    for problem in loaded.problems:
        log.problem(problem)
    if not loaded.errors:
        log.say("info", "crontab is valid")
    log.close()
    sys.exit(bool(loaded.errors))
