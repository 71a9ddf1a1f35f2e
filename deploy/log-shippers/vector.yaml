# Vector sends a node's kernel log to Firstfault. Put an ingest token in the file /etc/vector/secrets/firstfault, and
# the server's address and the cluster's name in `uri`.
#
# Vector reads the current boot only. With systemd 258 or newer, set `current_boot_only: false` on the source, so that a
# crashed node's last lines follow after it restarts. Vector cannot do that with systemd 250 to 257.
secret:
  files: {type: directory, path: /etc/vector/secrets, remove_trailing_whitespace: true}
sources:
  kernel:
    type: journald
    include_matches: {_TRANSPORT: [kernel]}
sinks:
  firstfault:
    type: http
    inputs: [kernel]
    uri: https://firstfault.example.org/api/v1/clusters/eu/feeds/vector/lines/
    auth: {strategy: bearer, token: "SECRET[files.firstfault]"}
    encoding: {codec: json}
    framing: {method: newline_delimited}
    compression: gzip
    acknowledgements: {enabled: true}    # or a restart loses the lines that were not yet delivered
