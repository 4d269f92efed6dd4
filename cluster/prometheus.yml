# Scrapes every node of a Ray cluster. Run it on the head node:
#
#     prometheus --config.file=cluster/prometheus.yml
global:
  # Ray drops a finished run's last values after 20 s, so keep this well below that.
  scrape_interval: 5s

scrape_configs:
  - job_name: ray
    authorization:
      # The cluster's token: ~/.ray/auth_token, or $RAY_AUTH_TOKEN_PATH. Give the full path.
      credentials_file: /home/ray/.ray/auth_token
    file_sd_configs:
      # Ray keeps this list of its nodes up to date, in $RAY_TMPDIR/ray.
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
        refresh_interval: 10s
