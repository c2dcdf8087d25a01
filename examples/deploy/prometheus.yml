rule_files: [alert-rules.yml]

scrape_configs:
  - job_name: pycron
    # Without this, Prometheus renames pycron's `job` label to `exported_job`.
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:9746"]
