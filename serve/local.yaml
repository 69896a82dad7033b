# raypruner up && serve run serve/local.yaml
http_options:
  host: 127.0.0.1
  port: 8000
applications:
  - name: raypruner
    import_path: raypruner.cluster.serve_app:build
    # Any setting of `raypruner serve`; see docs/serving.md.
    args:
      head: default
      replicas: 1
