"""Crontabs and TOML files in, jobs and problems out."""
