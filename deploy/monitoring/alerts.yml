# Prometheus's alert rules. Each takes the `max`, so that scraping several web servers raises one alert.
groups:
  - name: firstfault-service
    rules:
      - alert: FirstfaultDown
        expr: absent(up{job="firstfault"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Firstfault cannot be scraped, so none of its other alerts can fire.
          description: Check /readyz, and that the token has not been revoked.
      - alert: FirstfaultWorkIsLate
        expr: max(firstfault_work_oldest_seconds) > 300
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A task has waited {{ $value | humanizeDuration }} for a worker.
          description: Diagnoses are late. Check that the workers run, or start more.
      - alert: FirstfaultWorkFailed
        expr: max(firstfault_work_items{state="failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tasks that failed on every try: {{ $value }}."
          description: The Import page and the workers' logs give the cause.
      - alert: FirstfaultDiskIsFull
        expr: min(firstfault_takes_uploads) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Firstfault refuses new evidence, because its disk is nearly full.
          description: Add room, or run `firstfault prune`.
      - alert: FirstfaultFeedHasStopped
        expr: max by (cluster, kind, state) (firstfault_feeds{kind!="node", state!="ok"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} feed of {{ $labels.cluster }} is {{ $labels.state }}.
          description: The Feeds page says what to check.
      # A few nodes are always down, and their collectors with them.
      - alert: FirstfaultNodeFeedsHaveStopped
        expr: |
          sum by (cluster) (max by (cluster, state) (firstfault_feeds{kind="node", state!="ok"}))
            / sum by (cluster) (max by (cluster, state) (firstfault_feeds{kind="node"})) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the node collectors of {{ $labels.cluster }} are quiet or failing."
          description: Hardware faults on those nodes may be missed. The Feeds page says what to check.
  - name: firstfault-fleet
    rules:
      - alert: FirstfaultFaultyNodeInService
        expr: max by (cluster, node, cause) (firstfault_node_needs_action{state="in_service"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} of {{ $labels.cluster }} has a fault of its own, and still takes jobs."
          description: Drain the node, or resolve or dismiss its incident.
      # The figures count only where most of the window was measured. Set the thresholds to your own targets.
      - alert: FirstfaultAvailabilityIsLow
        expr: |
          max by (cluster) (firstfault_availability_ratio{window="7d"}) < 0.95
            and max by (cluster) (firstfault_coverage_ratio{window="7d", source="nodes"}) >= 0.5
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The availability of {{ $labels.cluster }} is {{ $value | humanizePercentage }} over 7 days.
          description: The Reliability page lists the downtime.
      - alert: FirstfaultTeamGoodputIsLow
        expr: |
          max by (cluster, account) (firstfault_team_goodput_ratio{window="7d"}) < 0.8
            and max by (cluster, account) (firstfault_team_goodput_measured_ratio{window="7d"}) >= 0.5
            and max by (cluster, account) (firstfault_team_allocated_gpu_seconds{window="7d"}) >= 1000 * 3600
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The goodput of {{ $labels.account }} on {{ $labels.cluster }} is {{ $value | humanizePercentage }} over 7 days.
          description: The Reliability page, narrowed to that account, shows where the time went.
