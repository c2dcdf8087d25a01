"""Readers get back the options that the scheduler stored, typed."""

import pytest

from pycron.model.options import (
    DEFAULTS,
    OPTIONS,
    Options,
    read_options,
    restore_options,
    store_options,
)

SAMPLES = {
    "TEXT": "none at all",
    "PATH": "a folder/file",
    "NAME": "db",
    "NAME,...": "a,b",
    "ZONE": "Europe/Berlin",
    "DATE|TIME": "2027-02-01",
    "N": "7",
    "N,...": "3,4",
    "DURATION": "1h30m500ms",
    "SIZE": "1536K",
    "URL": "env:A,file:b",
    "COMMAND": "***",
}


def values_of(option):
    """Yield a sample of each form that the option's label names."""
    label = option.kind.label
    for form in [label] if label in SAMPLES else label.removesuffix(",...").split("|"):
        yield SAMPLES.get(form, form)


@pytest.mark.parametrize("key", OPTIONS)
def test_every_option_is_restored_with_its_type(key):
    for text in values_of(OPTIONS[key]):
        options = read_options({key: text})
        assert repr(restore_options(store_options(options))) == repr(options)


def test_urls_and_hooks_come_back_masked():
    options = Options(notify=("slack://token", "x" * 30 + "://token"), notify_command="post token")
    masked = Options(notify=("slack://***", "***"), notify_command="***")
    assert restore_options(store_options(options)) == masked


def test_what_only_a_later_release_knows_is_passed_over():
    stored = '{"colour": "red", "overlap": "merge", "timeout": "1y", "retries": 2}'
    assert restore_options(stored) == DEFAULTS._replace(retries=2)
