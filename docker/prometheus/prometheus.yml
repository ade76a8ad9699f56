global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # A worker describes only its own meshes, so list every worker. The rules expect this job's name.
  - job_name: meshcast
    static_configs:
      - targets: ["worker:6066"]
