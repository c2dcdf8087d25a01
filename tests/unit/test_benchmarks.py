"""The benchmarks leave nothing out, and can report a loss."""

import math
import random

import pytest

from benchmarks import output, scale, surface
from benchmarks.compare import BARE_LOOP, BEST, OURS, Row, Target


def test_every_command_stand_in_and_route_is_timed():
    assert surface.untimed() == set()


def test_one_that_is_not_timed_is_named():
    def without(cases, start):
        return tuple(case for case in cases if not case.line.startswith(start))

    assert surface.untimed(
        without(surface.COMMANDS, "why"),
        without(surface.STAND_INS, "crontab"),
        without(surface.REQUESTS, "GET /api/jobs/probe/why"),
    ) == {"why", "crontab", "GET /api/jobs/{name:path}/why"}


@pytest.mark.parametrize(
    ("ours", "target", "verdict"),
    [
        (2, Target(BEST, 1 / 2), "best ÷ 2: met"),
        (2.1, Target(BEST, 1 / 2), "best ÷ 2: **missed**"),
        (math.inf, Target(BEST, 1 / 2), "best ÷ 2: **missed**"),
        (2, Target(BARE_LOOP, 1.1), "1.1 × bare loop: **missed**, at 2 ×"),
        (3, Target("slow", 1 / 2), "slow ÷ 2: met, at ÷ 3"),
        (151, Target(None, 150), "150: **missed**"),
        (1, Target("absent", 2), "2 × absent: not measured"),
    ],
)
def test_a_target_is_held_against_its_own_side(ours, target, verdict):
    row = Row("", {OURS: ours, "slow": 9, "quick": 4, BARE_LOOP: 1}, target)
    assert row.verdict() == verdict


def test_the_best_peer_is_named_whoever_wins_and_is_never_the_bare_loop():
    assert Row("", {OURS: 8, "slow": 9, "quick": 4, BARE_LOOP: 1}).standing() == ("quick", "0.50×")


def test_what_grows_faster_than_its_work_is_marked():
    linear = {scale.FEW: 50.0, scale.MANY: 100.0, scale.MOST: 1000.0, scale.LONG: 55.0}
    assert list(scale.too_steep(linear)) == []
    steep = linear | {scale.MOST: 2000.0, scale.LONG: 90.0}
    assert list(scale.too_steep(steep)) == ["jobs", "runs"]


@pytest.mark.parametrize("kind", output.TEXTS)
def test_the_timed_text_has_every_letter_of_the_secrets(kind):
    pick, (make_word, width, _) = random.Random(1), output.TEXTS[kind]
    secrets = output.made_up_secrets(pick)
    text = output.text(pick, make_word, width, 60_000 // width, ["a-secret-of-its-own"])
    assert set("".join(secrets.values()).encode()) <= set(text)
