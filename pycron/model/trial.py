"""Reads and checks the variables of a trial, which is a run that has no effect on its job.

They are stored in the journal, so none may be a secret.
"""

import re
from collections.abc import Iterable, Mapping

from pycron.errors import UsageError
from pycron.model.options import DEFAULTS, Options
from pycron.model.secrets import secrets_among


def read_variables(assignments: Iterable[str], options: Options = DEFAULTS) -> dict[str, str]:
    """Read words of the form NAME=value, for a job that has these options."""
    variables = {}
    for assignment in assignments:
        name, has_value, value = assignment.partition("=")
        if not has_value:
            raise UsageError("a trial's variable is written NAME=value, as in DRY_RUN=1")
        variables[name] = value
    require_storable(variables, options)
    return variables


def require_storable(variables: Mapping[str, str], options: Options = DEFAULTS) -> bool:
    """Raise if a trial may not have these variables. No error repeats a value.

    It returns True so that it can also serve as the check on a field of `orders.Trial`.
    """
    for name, value in variables.items():
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            hint = "use letters, digits and underscores, and begin with no digit"
            raise UsageError(f"{name!r} is not a variable's name", hint)
        if name.startswith("PYCRON_"):
            raise UsageError(f"{name} cannot be set: the PYCRON_ variables are pycron's own")
        if "\0" in value:
            raise UsageError(f"the value of {name} has a NUL character")
        if any(secrets_among([(name, value)], options)):
            message = f"{name} looks like a secret, and a trial's variables are stored"
            raise UsageError(message, "put it in the job's env-file")
    return True
