import os
import threading

import pytest

from pycron.daemon.directory import WorkingDirectory
from pycron.errors import PycronError


def test_a_directory_that_does_not_answer_fails_its_runs_and_frees_the_loop(tmp_path, monkeypatch):
    released, path = threading.Event(), str(tmp_path)
    monkeypatch.setattr(os, "chdir", lambda _: released.wait(10))
    directory = WorkingDirectory(path, lambda *_: None)
    directory.follow()
    for asked in (None, path):
        with pytest.raises(PycronError, match="does not answer"):
            directory.require(asked)
    directory.require("/")
    released.set()
