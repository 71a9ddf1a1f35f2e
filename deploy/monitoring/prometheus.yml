# Add these to your Prometheus's configuration. Put what this prints into the file firstfault-token, beside it:
#
#   firstfault token create prometheus --role viewer
#
# Whoever can query that Prometheus sees what the token may see, so limit the token if teams must not see each other.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: firstfault
    scrape_interval: 1m
    scheme: https
    authorization: {credentials_file: firstfault-token}
    # Every web server gives the same figures, so one address is enough.
    static_configs:
      - targets: [firstfault.example.org]
