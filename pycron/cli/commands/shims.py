"""`pycron install-shims` and `compat`."""

from typing import Annotated

from pycron.cli import flags
from pycron.cli.parsing import argument, name_the_source, option, parameters, parse
from pycron.errors import UsageError
from pycron.text import one_line


def install_shims(
    folder: Annotated[str, argument("[DIR]", "A folder on PATH; by default /usr/local/bin.")] = "",
    force: flags.Force = False,
    crond: Annotated[
        str | None, option("--crond", "busybox or cronie; else by distribution.", "NAME")
    ] = None,
) -> None:
    """Put pycron in place of cron, crond, crontab and supercronic.

    Where it can, it also adds what the cron package would: /etc/init.d/cron, the spool folder,
    /etc/cron.d, /usr/bin/crontab, /usr/sbin/cron and /usr/sbin/crond; and pycron, if PATH has none.

    Examples:
      pycron install-shims ./bin
    """
    from pycron.compat.install import install
    from pycron.root import rooted

    for sentence in install(folder or rooted("/usr/local/bin"), crond, force):
        print(one_line(sentence))


def compat(
    name: Annotated[str, argument("NAME", "cron, crond, crontab or supercronic.")],
    words: Annotated[
        list[str] | None, argument("[ARGS]...", "That program's own flags.", ends_flags=True)
    ] = None,
) -> None:
    """Act as another cron, with its flags, files and dialect.

    Examples:
      pycron compat supercronic -test crontab.txt
      pycron compat cron -f
    """
    from pycron.compat.shims import translate

    stand_in = translate(name, words or [])
    from pycron.cli.commands.run import run

    declared = parameters(run)
    try:
        run(**parse(declared, ["-"]) or {}, stand_in=stand_in)
    except UsageError as error:
        name_the_source(error, declared, [])
        raise
