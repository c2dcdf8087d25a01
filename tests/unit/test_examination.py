"""What the jobs of one examination share, and what they must not."""

import os

from pycron.config.load import parse_texts
from pycron.config.source import Context, Source
from pycron.doctor.finding import pack_jobs, unpack_jobs
from pycron.doctor.jobs import examine
from pycron.schedule.zones import get_zone


def messages(*lines):
    """The findings by line, of jobs that have crossed the pipe to the scheduler's child."""
    loaded = parse_texts({Source("crontab"): "\n".join(lines)}, Context(get_zone("UTC"), 0))
    jobs = unpack_jobs(pack_jobs(loaded.jobs.values()))
    found = examine(jobs, keep_env=False, has_mailer=True, resolves_calls=False)
    return {each.line: each.message for each in found}


def test_many_jobs_cost_their_program_one_look_in_each_examination(tmp_path, monkeypatch):
    tool, looks, stat = tmp_path / "tool", [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **how: looks.append(path) or stat(path, **how))
    lines = [f"@daily {tool} --customer {number}" for number in range(450)]
    assert messages(*lines) == dict.fromkeys(range(1, 451), f"{tool} does not exist")
    assert looks.count(str(tool)) == 1
    tool.touch(0o755)
    assert not messages(*lines)


def test_neighbours_are_each_judged_by_their_own_variables_options_and_secrets(tmp_path):
    (tmp_path / "tool").touch(0o755)
    found = messages(
        "@daily tool 1",
        f"PATH={tmp_path}",
        "@daily tool 2",
        "@daily /absent/hunter2222/x --password=hunter2222",
        "@daily ./tool 3",
        f"# pycron: cwd={tmp_path}",
        "@daily ./tool 4",
    )
    assert list(found) == [1, 4, 5]
    assert "hunter" not in found[4]
