global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alert TollgateDown selects the job by this name.
  - job_name: tollgate
    static_configs:
      # The host, as seen from the containers of compose.yaml.
      - targets: ["host.docker.internal:9464"]
    # For the API address of `tollgate serve`, or with its --metrics-token:
    # authorization:
    #   credentials_file: /etc/prometheus/tollgate-token
