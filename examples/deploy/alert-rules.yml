# Every rule keeps `instance`, so that one machine's success cannot hide another's failure.
# The nodes of a cluster each report all of its jobs: have Alertmanager group those by `job`.
groups:
  - name: pycron
    rules:
      - alert: PycronDown
        expr: up{job="pycron"} == 0
        for: 2m
        annotations:
          summary: "pycron at {{ $labels.instance }} does not answer"

      - alert: PycronSchedulerFault
        expr: pycron_concern{kind="scheduler"} == 1
        annotations:
          summary: "pycron at {{ $labels.instance }} has a fault; see `pycron status`"

      # The kinds are failing, late, slow, suspect and stale. None needs an earlier success.
      - alert: PycronJobConcern
        expr: pycron_concern{kind!="scheduler"} == 1
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} is {{ $labels.kind }}; see `pycron status`"

      - alert: PycronRunsWaiting
        expr: pycron_queued > 0 unless pycron_paused == 1
        for: 30m
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} has waited for half an hour; see `pycron ps`"

      - alert: PycronPauseForgotten
        expr: count by (instance) (pycron_paused == 1)
        for: 24h
        annotations:
          summary: "Jobs at {{ $labels.instance }} have been paused for a day; see `pycron status`"

      - alert: PycronBackupStale
        expr: time() - pycron_last_success_timestamp_seconds{job="backup"} > 26 * 3600
        annotations:
          summary: "No backup at {{ $labels.instance }} has succeeded for over a day"

      # Until a job first succeeds it has no such time, so the rule above cannot fire.
      # This one looks back, since `for: 26h` would start again at every failed scrape.
      - alert: PycronBackupNeverDone
        expr: >
          pycron_running{job="backup"}
          and last_over_time(pycron_running[1h] offset 26h)
          unless pycron_last_success_timestamp_seconds
        annotations:
          summary: "No backup at {{ $labels.instance }} has ever succeeded"
