"""Finds a line's shape: what stays the same when a program prints it again on another day.

Two error lines with one shape count as the same error.
"""

import re

MAX_SHAPE_LENGTH = 300
_READ_LENGTH = 600

# A number after a word such as `error` or `exit` is a code, except for a count: `error: 3 rows`.
_ERROR_CODE = r"""
    (?: (?<![A-Za-z]) (?i: err(?:or|no)? ) (?! :\ (?: 1\ [a-z] | (?![45]\d\d\ ) \d+\ [a-z]+s\b ) )
      | (?i: code | status | signal | exit(?:ed)?(?:\ with)? | returned | response )
      | HTTP(?:/[\d.]{1,3})? | \b(?:rc|ORA) )
    ["']?[ :=(\[\#-]{1,3} \d{1,5} (?! \w | [-:./]\d | \ --- )
    (?:\ \(\w{5}\))?                                                      # ERROR 1045 (28000)
  | SQLSTATE\[\w{5}\] (?:\ \[\d{1,5}\])?
  | (?<=:\ ) \(\d{1,5}[),]                                                # curl: (7)
  | (?<=\ ) \(\d{1,3} (?: \) | (?=:\ ) )                                  # No such file (2)
  | \b[45]\d\d (?=\ [A-Z][a-z])                                           # 404 Not Found
"""
_DATE_IN_WORDS = r"""
    \b (?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) (?=,?\ {1,2}(?:\d|[A-Z][a-z]{2}\ {1,2}\d))
  | \b (?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) (?=[ /-]{1,2}\d)
"""
_TEMPORARY_NAME = r"""
    (?<=/tmp/) [\w.-]+
  | (?<=\btmp[.-]) \w{6,} | (?<=\btmp) \w{8}\b
"""
_HASH_OR_UUID = r"""
    (?<![A-Za-z0-9])
    (?: [0-9a-fA-F]{8} (?:-[0-9a-fA-F]{4}){3} -[0-9a-fA-F]{12}
      | 0x[0-9a-fA-F]+
      | (?=[a-fA-F]{0,63}\d) [0-9a-fA-F]{6,128}
      | (?=[A-Za-z]{0,40}\d[A-Za-z]{1,40}\d) [A-Za-z0-9]{12,128} )
    (?![A-Za-z0-9])
"""
_NUMBER_AND_UNIT = r"""
    \d+ (?: \ ? (?: [kKMGTP]i?B | [kKMGTPB] | bytes? | [nuµm]?s | [mhd] | [AP]M
                  | (?:milli)?sec(?:ond)?s? | min(?:ute)?s? | hours? | days? ) (?![A-Za-z]) )?
"""
_CODE_OR_VARIABLE = (
    f"(?x)(?P<code>{_ERROR_CODE})"
    f"|{_DATE_IN_WORDS}|{_TEMPORARY_NAME}|{_HASH_OR_UUID}|{_NUMBER_AND_UNIT}"
)
# The parts of a date, a time or a decimal number become one mark.
_ADJACENT_MARKS = r"#(?:[-+:.,/T ]{0,2}#)+"
_COUNTED_WORD = r"(?<=# )[a-z]{3,}"


def shape_of(line: str) -> str:
    """Return the line with `#` for its times, counts, hashes and temporary names.

    So `error: 3 rows lost` and `error: 1 row lost` both give `error: # row lost`. Error codes stay,
    since another code is another error.
    """
    text = " ".join(line[:_READ_LENGTH].split())
    text = re.sub(_CODE_OR_VARIABLE, lambda found: found["code"] or "#", text)
    text = re.sub(_ADJACENT_MARKS, "#", text)
    text = re.sub(_COUNTED_WORD, lambda found: _singular(found[0]), text)
    return text[:MAX_SHAPE_LENGTH]


def _singular(word: str) -> str:
    """Undo a regular plural, so that `1 file` and `2 files` have one shape."""
    if word.endswith("ies"):
        return word.removesuffix("ies") + "y"
    if word.endswith(("sses", "shes", "tches", "nches", "xes")):
        return word.removesuffix("es")
    return word if word.endswith("ss") else word.removesuffix("s")
