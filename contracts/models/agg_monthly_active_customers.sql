-- A month's row lies on its last day, so that it is certified once the month is over.
select
    date_trunc('month', order_date)::date as month,
    last_day(order_date) as month_end,
    count(distinct customer_id) as active_customers,
    count(*) as orders
from commerce_mart.fact_orders
where status <> 'cancelled'
group by all
