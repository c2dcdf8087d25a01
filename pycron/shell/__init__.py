"""The one reader of shell syntax. It runs nothing.

`quoting` follows quotes, `words` cuts a command into words and operators, and `script` gathers
those into commands. `expansion` says what their words stand for, and `wrappers` which program they
run. `redirects`, `guards` and `fallbacks` each answer one question about a command line.
`fragments` is for text that may itself stand inside quotes. `shortening` fits a command in a list.
`subjects` says which program and script a line is about, so that an edited job is recognised.
"""
