"""A run's output, as nodes pass it to each other."""

from pycron.cluster import records
from pycron.model.output import STDERR, Chunk, Trim


def test_any_bytes_come_back_as_they_were():
    items = [Chunk(7, 10, STDERR, bytes(range(256))), Trim(7, 0, 10)]
    assert records.decode_output(records.encode_output(items)) == items
