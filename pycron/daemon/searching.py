"""Looking for a word in a flood of output, which is most of what masking costs."""

_LARGE = 16 << 10


def contains(data: bytes, part: bytes) -> bool:
    if len(data) < _LARGE:
        return part in data
    # One byte is found many times faster than a word, and it may be missing.
    return all(map(data.__contains__, part[:32])) and data.rfind(part) >= 0
