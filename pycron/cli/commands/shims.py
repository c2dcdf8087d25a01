"""Implements `pycron install-shims` and `pycron compat`.

A shim, or stand-in, is a small script with another cron's name, which runs `pycron compat NAME`.
"""

from typing import Annotated

import typer

from pycron.cli import flags
from pycron.compat.install import install
from pycron.compat.shims import CRONDS, NAMES, translate
from pycron.root import rooted
from pycron.text import one_line


def install_shims(
    folder: Annotated[
        str, typer.Argument(metavar="[DIR]", help="A folder on PATH; by default /usr/local/bin.")
    ] = "",
    force: flags.Force = False,
    crond: Annotated[
        str | None,
        typer.Option(
            "--crond",
            metavar="NAME",
            help="Imitate this crond: busybox or cronie. By default the distribution decides.",
            autocompletion=lambda: CRONDS,
        ),
    ] = None,
) -> None:
    """Put pycron in place of cron, crond, crontab and supercronic.

    It writes a small script for each of them into DIR, and one for pycron if PATH has none. Where
    it is allowed to, it also adds what the cron package would: /etc/init.d/cron, the spool folder,
    /etc/cron.d, /usr/bin/crontab, /usr/sbin/cron and /usr/sbin/crond.

    \b
    Examples:
      pycron install-shims ./bin
    """
    for sentence in install(folder or rooted("/usr/local/bin"), crond, force):
        print(one_line(sentence))


def compat(
    ctx: typer.Context,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="cron, crond, crontab or supercronic.",
            autocompletion=lambda: NAMES,
        ),
    ],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGS]...", help="That program's own flags.")
    ] = None,
) -> None:
    """Act as another cron, with its flags, files and syntax.

    \b
    Examples:
      pycron compat supercronic -test crontab.txt
      pycron compat cron -f
    """
    # A program that needs no scheduler, such as crontab, does its work and exits in `translate`.
    settings = translate(name, words or [])
    # Start the scheduler by way of `pycron run`, so that the PYCRON_* variables still apply. `run`
    # finds these settings in `ctx.obj`, and lets them override its own. They override its list of
    # files too, so the "-" (stdin) is never read: it only keeps `run` from looking for a default
    # crontab.
    pycron = ctx.find_root().command
    pycron(["run", "-"], prog_name="pycron", obj=settings)
