# Hooks for https://pre-commit.com. See docs/guides/ci.md.
- id: pycron-check
  name: Check crontabs
  entry: pycron check --each --elsewhere
  language: python
  additional_dependencies: [".[notify,calendars]"]
  files: (^|/)(crontab(\.txt)?|jobs\.toml)$|\.cron(tab)?$
  exclude: (^|/)(etc/crontab|cron\.d/[^/]+)$
  verbose: true  # or a file that passes would hide its warnings

- id: pycron-check-system
  name: Check system crontabs
  entry: pycron check --each --elsewhere --system
  language: python
  additional_dependencies: [".[notify,calendars]"]
  files: (^|/)(etc/crontab|cron\.d/[^/]+)$
  exclude: (^|/)(\.|README)[^/]*$
  verbose: true
