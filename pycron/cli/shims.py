"""`pycron install-shims` and `compat`."""

from typing import Annotated

from pycron.cli.flags import argument, option
from pycron.compat.install import install
from pycron.config.places import rooted
from pycron.errors import UsageError
from pycron.text import one_line


def install_shims(
    folder: Annotated[str, argument("[DIR]", "A folder on PATH; by default /usr/local/bin.")] = "",
    force: Annotated[bool, option("--force", "Replace programs that are there.")] = False,
    crond: Annotated[
        str | None, option("--crond", "busybox or cronie; else by distribution.", "NAME")
    ] = None,
) -> None:
    """Write cron, crond, crontab and supercronic, each backed by pycron.

    Where it can, it also adds what the cron package would: /etc/init.d/cron, the spool folder,
    /etc/cron.d, /usr/bin/crontab, /usr/sbin/cron and /usr/sbin/crond; and pycron, if PATH has none.

    \b
    Example:
      pycron install-shims ./bin
    """
    for sentence in install(folder or rooted("/usr/local/bin"), crond, force):
        print(one_line(sentence))


def compat(
    name: Annotated[str, argument("NAME", "cron, crond, crontab or supercronic.")],
    words: Annotated[list[str] | None, argument("[ARGS]...", "That program's own flags.")] = None,
) -> None:
    """Act as another cron, with its flags, files and dialect.

    \b
    Examples:
      pycron compat supercronic -test crontab.txt
      pycron compat cron -f
    """
    # This exists for its help: `app` hands everything after a name straight to the stand-in.
    raise UsageError(f"write `pycron compat {name} ...`, without --")
