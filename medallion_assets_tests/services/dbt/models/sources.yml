sources:
  - name: commerce_mart
    database: gold
    tables:
      - name: fact_orders
        columns:
          - name: order_id
            data_tests: [unique, not_null]
