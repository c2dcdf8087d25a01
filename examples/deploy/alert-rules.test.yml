# Run with: promtool test rules alert-rules.test.yml
rule_files: [alert-rules.yml]
evaluation_interval: 1m

tests:
  - name: one machine's fresh backup does not hide another's stale one
    interval: 1m
    input_series:
      - {series: 'pycron_last_success_timestamp_seconds{job="backup",instance="db1"}', values: 0+60x1700}
      - {series: 'pycron_last_success_timestamp_seconds{job="backup",instance="db2"}', values: 0x1700}
    alert_rule_test:
      - {eval_time: 25h, alertname: PycronBackupStale}
      - eval_time: 27h
        alertname: PycronBackupStale
        exp_alerts:
          - exp_labels: {job: backup, instance: db2}
            exp_annotations: {summary: No backup at db2 has succeeded for over a day}

  - name: a backup that has never succeeded fires, even after a failed scrape
    interval: 1m
    input_series:
      - {series: 'pycron_running{job="backup",instance="db1"}', values: 0x1700}
      - {series: 'pycron_last_success_timestamp_seconds{job="backup",instance="db1"}', values: 0+60x1700}
      - {series: 'pycron_running{job="backup",instance="db2"}', values: 0x800 stale _x10 0x900}
    alert_rule_test:
      - {eval_time: 25h, alertname: PycronBackupNeverDone}
      - eval_time: 27h
        alertname: PycronBackupNeverDone
        exp_alerts:
          - exp_labels: {job: backup, instance: db2}
            exp_annotations: {summary: No backup at db2 has ever succeeded}

  - name: each concern and each silent scheduler names its machine
    interval: 1m
    input_series:
      - {series: 'pycron_concern{job="report",kind="late",instance="db1"}', values: 1x5}
      - {series: 'pycron_concern{kind="scheduler",instance="db2"}', values: 1x5}
      - {series: 'up{job="pycron",instance="db1"}', values: 1x5}
      - {series: 'up{job="pycron",instance="db3"}', values: 0x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: PycronJobConcern
        exp_alerts:
          - exp_labels: {job: report, kind: late, instance: db1}
            exp_annotations: {summary: report at db1 is late; see `pycron status`}
      - eval_time: 3m
        alertname: PycronSchedulerFault
        exp_alerts:
          - exp_labels: {kind: scheduler, instance: db2}
            exp_annotations: {summary: pycron at db2 has a fault; see `pycron status`}
      - eval_time: 3m
        alertname: PycronDown
        exp_alerts:
          - exp_labels: {job: pycron, instance: db3}
            exp_annotations: {summary: pycron at db3 does not answer}

  - name: a pause explains a wait, until it has lasted a day
    interval: 1m
    input_series:
      - {series: 'pycron_queued{job="report",instance="db1"}', values: 1x1500}
      - {series: 'pycron_paused{job="report",instance="db1"}', values: 1x1500}
      - {series: 'pycron_queued{job="report",instance="db2"}', values: 1x1500}
      - {series: 'pycron_paused{job="report",instance="db2"}', values: 0x1500}
    alert_rule_test:
      - eval_time: 1h
        alertname: PycronRunsWaiting
        exp_alerts:
          - exp_labels: {job: report, instance: db2}
            exp_annotations: {summary: report at db2 has waited for half an hour; see `pycron ps`}
      - {eval_time: 23h, alertname: PycronPauseForgotten}
      - eval_time: 25h
        alertname: PycronPauseForgotten
        exp_alerts:
          - exp_labels: {instance: db1}
            exp_annotations: {summary: Jobs at db1 have been paused for a day; see `pycron status`}
