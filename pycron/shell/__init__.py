"""The one reader of shell syntax. It runs nothing.

`quoting` follows quotes, `words` cuts a command into words and operators, and `script` gathers
those into commands. `fragments` is for text that may itself stand inside quotes.
"""
