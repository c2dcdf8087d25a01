# Every node of a cluster reports the whole cluster's totals, hence `max by (job)`.
groups:
  - name: pycron
    rules:
      - alert: PycronDown
        expr: up{job="pycron"} == 0
        for: 2m
        annotations:
          summary: "pycron at {{ $labels.instance }} does not answer"

      - alert: PycronJobFailing
        expr: max by (job) (pycron_consecutive_failures) > 0
        annotations:
          summary: "{{ $labels.job }} is failing; see `pycron logs {{ $labels.job }} --failed`"

      - alert: PycronSlotsMissed
        expr: max by (job) (increase(pycron_runs_total{state="missed"}[1h])) > 0
        annotations:
          summary: "{{ $labels.job }} missed a run; see `pycron why {{ $labels.job }}`"

      - alert: PycronRunsWaiting
        expr: max by (job) (pycron_queued) > 0
        for: 30m
        annotations:
          summary: "{{ $labels.job }} has been waiting for half an hour; see `pycron ps`"

      - alert: PycronBackupStale
        expr: time() - max by (job) (pycron_last_success_timestamp_seconds{job="backup"}) > 26 * 3600
        annotations:
          summary: "No backup has succeeded for over a day"

      # Until a job first succeeds it has no such time, so the rule above cannot fire.
      - alert: PycronBackupNeverDone
        expr: max by (job) (pycron_running{job="backup"}) unless on (job) pycron_last_success_timestamp_seconds
        for: 26h
        annotations:
          summary: "No backup has ever succeeded"
