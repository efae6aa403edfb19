-- A month's row lies on its last day, from which a lookback of 30 days sees the whole month.
select
    date_trunc('month', order_date)::date as month,
    last_day(order_date) as month_end,
    count(distinct customer_id) as active_customers,
    count(*) as orders
from orders
where status <> 'cancelled'
group by all
