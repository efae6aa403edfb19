domain: commerce
owner: commerce-data
version: 1.0.0
description: The shop's orders, customers and revenue, in euros.

consumers:
  revenue_dashboard:
    description: Daily revenue and monthly active customers.
    tables: [agg_daily_revenue, agg_monthly_active_customers]
  sales_explorer:
    description: Sales by product, country and segment.
    tables: [fact_order_lines, dim_date]

tables:
  dim_date:
    description: Every day from 2000 to 2049.
    model: contracts/models/dim_date.sql
    key: [day]
    columns:
      day: date
      year: int
      quarter: int
      month: {type: date, description: The month's first day.}
      iso_year: int
      iso_week: int
      weekday: string
      is_weekend: boolean

  dim_customer:
    description: One row for each span of time in which a customer's email, country and tier stayed the same.
    model: medallion_assets.domains.commerce.dim_customer:dim_customer
    inputs:
      history: commerce_clean.customers_history
      customers: commerce_enriched.customers
    key: [customer_id, valid_from]
    columns:
      customer_id: {type: long, subject: customer, derived_from: [history.customer_id]}
      valid_from: {type: timestamptz, derived_from: [history._source_ts], description: By the shop's clock.}
      valid_to: {type: timestamptz, derived_from: [history._source_ts], description: Exclusive. Null while it holds.}
      is_current: {type: boolean, required: true, derived_from: [history._op]}
      email: {type: string, pii: token, subject: customer, derived_from: [history.email], description: A token.}
      country: {type: string, derived_from: [history.country], description: ISO 3166 alpha-2.}
      tier: {type: string, derived_from: [history.tier], description: The loyalty tier.}
      contact_id:
        type: string
        subject: customer
        derived_from: [customers.contact_id]
        description: Today's contact in the CRM.
      current_segment: {type: string, derived_from: [customers.segment], description: Today's segment in the CRM.}

  dim_product:
    description: Every product that the shop has listed, as it last was.
    model: medallion_assets.domains.commerce.dim_product:dim_product
    inputs:
      history: commerce_clean.products_history
    key: [product_id]
    columns:
      product_id: {type: long, derived_from: [history.product_id]}
      sku: {type: string, derived_from: [history.sku]}
      name: {type: string, derived_from: [history.name]}
      category: {type: string, derived_from: [history.category]}
      description: {type: string, derived_from: [history.description]}
      list_price_eur: {type: "decimal(12,2)", derived_from: [history.list_price_eur]}
      is_listed: {type: boolean, required: true, derived_from: [history._op], description: False once deleted.}

  fact_orders:
    description: One row for each order, cancelled ones too.
    model: contracts/models/fact_orders.sql
    key: [order_id]
    partition: order_date
    columns:
      order_id: long
      order_date: {type: date, required: true, references: commerce_mart.dim_date.day}
      created_at: {type: timestamptz, required: true}
      customer_id:
        type: long
        subject: customer
        references: commerce_mart.dim_customer.customer_id
        description: Null once the customer has been erased.
      customer_valid_from:
        type: timestamptz
        description: With customer_id, the row of dim_customer that held when the order was placed.
      status: {type: string, required: true}
      units: {type: long, description: The sum of its lines' quantities. Null until a line arrives.}
      currency: {type: string, required: true}
      total_amount: {type: "decimal(12,2)", required: true, description: In the order's currency.}
      units_per_eur: {type: "decimal(18,6)", description: How much of that currency one euro bought.}
      total_eur: {type: "decimal(14,2)", description: Null where there is no rate.}
      is_provisional: {type: boolean, required: true, description: The rate of its day has not arrived yet.}
    checks:
      amounts_equal_silver:
        description: Orders and their amounts equal Silver's to the cent, with their day, currency and status.
        by: partition
        sql: |
          select distinct order_id, order_date
          from (
              select order_id, order_date, currency, status, 1 as orders, total_amount from fact_orders
              union all
              select order_id, order_date, currency, status, -1, -total_amount from commerce_clean.orders
          )
          group by order_id, order_date, currency, status
          having sum(orders) <> 0 or sum(total_amount) <> 0

  fact_order_lines:
    description: One wide row for each order line, for BI tools. Cancelled orders are included.
    model: medallion_assets.domains.commerce.fact_order_lines:fact_order_lines
    inputs:
      orders: {table: commerce_mart.fact_orders, by: partition}
      items: {table: commerce_clean.order_items, by: [order_id]}
      products: {table: commerce_mart.dim_product, by: [product_id]}
      customers: {table: commerce_mart.dim_customer, by: [customer_id]}
    key: [order_id, line_number]
    partition: order_date
    columns:
      order_id: {type: long, derived_from: [items.order_id]}
      line_number: {type: int, derived_from: [items.line_number]}
      order_date: {type: date, required: true, derived_from: [orders.order_date]}
      status: {type: string, required: true, derived_from: [orders.status]}
      customer_id: {type: long, subject: customer, derived_from: [orders.customer_id]}
      customer_country: {type: string, derived_from: [customers.country], description: When the order was placed.}
      customer_tier: {type: string, derived_from: [customers.tier], description: When the order was placed.}
      customer_segment: {type: string, derived_from: [customers.current_segment], description: Today's.}
      product_id: {type: long, required: true, derived_from: [items.product_id]}
      sku: {type: string, derived_from: [products.sku]}
      product_name: {type: string, derived_from: [products.name]}
      product_category: {type: string, derived_from: [products.category]}
      quantity: {type: int, required: true, derived_from: [items.quantity]}
      currency: {type: string, required: true, derived_from: [orders.currency]}
      unit_price: {type: "decimal(12,2)", required: true, derived_from: [items.unit_price]}
      line_amount: {type: "decimal(22,2)", required: true, derived_from: [items.unit_price, items.quantity]}
      line_eur:
        type: decimal(24,2)
        derived_from: [items.unit_price, items.quantity, orders.units_per_eur]
        description: Rounded so that an order's lines add up. Null where there is no rate.
      is_provisional: {type: boolean, required: true, derived_from: [orders.is_provisional]}

  agg_daily_revenue:
    description: Each day's orders and revenue, without cancelled orders.
    model: medallion_assets.domains.commerce.agg_daily_revenue:agg_daily_revenue
    inputs:
      orders: {table: commerce_mart.fact_orders, by: partition}
    key: [order_date]
    partition: order_date
    columns:
      order_date: {type: date, derived_from: [orders.order_date]}
      orders: {type: long, required: true, derived_from: [orders.order_id]}
      unique_customers: {type: long, required: true, derived_from: [orders.customer_id]}
      revenue_eur:
        type: decimal(18,2)
        derived_from: [orders.total_eur]
        description: The sum over the orders that have a euro value. Null if none has.
      average_eur: {type: "decimal(14,2)", derived_from: [orders.total_eur], description: Rounded half up.}
      p50_eur: {type: "decimal(14,2)", derived_from: [orders.total_eur], description: The median by nearest rank.}
      p95_eur: {type: "decimal(14,2)", derived_from: [orders.total_eur], description: By nearest rank.}
      orders_missing_eur:
        type: long
        required: true
        derived_from: [orders.total_eur]
        description: Orders with no rate. They are in `orders`, and in none of the amounts.
      is_provisional:
        type: boolean
        required: true
        derived_from: [orders.is_provisional]
        description: The day's rates have not arrived yet, so the amounts may change.
    checks:
      revenue_equals_silver:
        description: Revenue equals the euro value of Silver's orders to the cent, and the counts agree.
        by: partition
        sql: |
          with silver as (
              select
                  order_date,
                  count(*) as orders,
                  count(*) - count(valued.total_eur) as orders_missing_eur,
                  sum(valued.total_eur) as revenue_eur
              from commerce_clean.orders as clean
              left join commerce_enriched.orders as valued using (order_id, order_date, currency, total_amount)
              where clean.status <> 'cancelled'
              group by order_date
          )
          select order_date
          from agg_daily_revenue as gold
          full join silver using (order_date)
          where gold.revenue_eur is distinct from silver.revenue_eur
             or gold.orders is distinct from silver.orders
             or gold.orders_missing_eur is distinct from silver.orders_missing_eur

  agg_monthly_active_customers:
    description: Customers with an order in the month that is not cancelled.
    model: contracts/models/agg_monthly_active_customers.sql
    key: [month]
    partition: month_end
    columns:
      month: {type: date, description: The month's first day.}
      month_end: {type: date, required: true}
      active_customers: {type: long, required: true}
      orders: {type: long, required: true}
