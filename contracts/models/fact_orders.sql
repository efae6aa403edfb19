with
    units as (select order_id, sum(quantity) as units from commerce_clean.order_items group by order_id),
    -- An order from before the first snapshot takes the customer's first known version.
    versions as (
        select
            orders.order_id,
            coalesce(
                max(customers.valid_from) filter (where customers.valid_from <= orders.created_at),
                min(customers.valid_from)
            ) as valid_from
        from commerce_enriched.orders
        join commerce_mart.dim_customer as customers using (customer_id)
        group by orders.order_id
    )
select
    orders.order_id,
    orders.order_date,
    orders.created_at,
    orders.customer_id,
    versions.valid_from as customer_valid_from,
    orders.status,
    units.units,
    orders.currency,
    orders.total_amount,
    orders.units_per_eur,
    orders.total_eur,
    orders._provisional and orders.currency <> 'EUR' as is_provisional
from commerce_enriched.orders
left join units using (order_id)
left join versions using (order_id)
