select order_date, count(*) as orders, sum(amount) as revenue
from sales_clean.orders
where status <> 'cancelled'
group by order_date
