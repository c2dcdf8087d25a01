import os
import threading

import pytest

from pycron.daemon.directory import WorkingDirectory
from pycron.errors import PycronError
from pycron.model.process import Process
from pycron.process.spawn import Launcher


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


def test_a_run_enters_the_path_and_not_the_folder_that_was_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (app := tmp_path / "app").mkdir()
    directory = WorkingDirectory(str(app), lambda *_: None)
    directory.follow()
    app.rmdir(), app.mkdir()
    process = directory.anchor(Process(["/bin/sh", "-c", ": > written"], {}))
    pid, pipes = Launcher().launch(process, "marker")
    os.waitpid(pid, 0), [os.close(pipe) for pipe in pipes.values()]
    assert (app / "written").exists()
