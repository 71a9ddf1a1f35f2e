# An OpenTelemetry Collector (contrib) on each GPU node sends its kernel log and metrics to Firstfault. Put an ingest
# token in the variable FIRSTFAULT_TOKEN, and the server's address and the cluster's name in `endpoint`.
extensions:
  file_storage:
    directory: /var/lib/otelcol-contrib

receivers:
  journald:
    matches: [{_TRANSPORT: kernel}]
    priority: debug
    all: true    # or journalctl leaves out long messages
    storage: file_storage
  prometheus:
    config:
      scrape_configs:
        - job_name: gpu-node
          scrape_interval: 30s
          static_configs: [{targets: ["localhost:9400", "localhost:9100"]}]    # dcgm-exporter and node_exporter
  hostmetrics:
    collection_interval: 30s
    scrapers: {memory: {}, load: {}, system: {}}
  # For jobs' output, add this to the logs pipeline, on one host for a shared disk, and only if `firstfault collect
  # slurm` does not send it already. The collector reads whatever a user links here, so do not run it as root.
  filelog/jobs:
    include: [/scratch/*/slurm-*.out]
    start_at: beginning
    include_file_path: true
    include_file_record_number: true
    preserve_leading_whitespaces: true    # or tracebacks lose their indentation
    storage: file_storage

processors:
  resourcedetection:
    detectors: [system]
    system: {hostname_sources: [os]}
    override: false
  batch:
    timeout: 5s
    send_batch_size: 4096
    send_batch_max_size: 4096

exporters:
  otlphttp:
    endpoint: https://firstfault.example.org/api/v1/clusters/eu/otlp
    headers: {Authorization: "Bearer ${env:FIRSTFAULT_TOKEN}"}
    compression: gzip
    retry_on_failure: {max_elapsed_time: 0s}    # never give up
    # One sender keeps batches in order, which spares the server from reading a log again.
    sending_queue: {storage: file_storage, num_consumers: 1}

service:
  extensions: [file_storage]
  pipelines:
    logs:
      receivers: [journald]
      processors: [resourcedetection, batch]
      exporters: [otlphttp]
    metrics:
      receivers: [prometheus, hostmetrics]
      processors: [resourcedetection, batch]
      exporters: [otlphttp]
