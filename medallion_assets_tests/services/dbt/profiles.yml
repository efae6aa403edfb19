# Models go to a database of dbt's own, since each release replaces gold.duckdb.
shop_reports:
  target: local
  outputs:
    local:
      type: duckdb
      path: reports.duckdb
      attach:
        - path: "{{ env_var('GOLD_DUCKDB') }}"
          alias: gold
          read_only: true
