"""Five-field expressions, from the everyday to the odd, to put to other crons' parsers."""

import random

MONTHS = ["jan", "Feb", "MAR", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
WEEKDAYS = ["sun", "Mon", "TUE", "wed", "thu", "fri", "sat"]
FIELDS = [(0, 59, []), (0, 23, []), (1, 31, []), (1, 12, MONTHS), (0, 7, WEEKDAYS)]
PLAIN = ["{a}", "{a}", "{a}-{b}", "{a}-{b}", "{a}-{b}/{n}", "*/{n}", "{low}-{high}", "*"]
ODD = ["{a}/{n}", "{a}/{n}", "?", "0{a}", "{a}~{b}", "{a}#2", "{a}L", "{a}W", "L", "LW", ""]
ODD += ["0", "{low}-{over}", "{over}", "*/0", "*/{over}", "{a}-0", "monday", "{a}-", "{a}.5"]


def generate(count, seed, odd=0.12):
    rng = random.Random(seed)

    def item(low, high, names):
        a, b = (
            rng.choice(names) if names and rng.random() < 0.3 else rng.randint(low, high)
            for _ in "ab"
        )
        shape = rng.choice(ODD if rng.random() < odd else PLAIN)
        return shape.format(a=a, b=b, n=rng.randint(1, 7), low=low, high=high, over=high + 1)

    def field(*limits):
        return ",".join(item(*limits) for _ in range(rng.choice([0, 0, 1, 1, 1, 2, 3]))) or "*"

    return [" ".join(field(*limits) for limits in FIELDS) for _ in range(count)]
