"""How the CLI and the web reach a scheduler: each function takes a `Connection` first."""
