global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: lusser
    authorization: # leave this out for a collector on loopback that needs no token
      credentials_file: /run/tokens/prometheus
    static_configs:
      - targets: ["lusser:4318"]
