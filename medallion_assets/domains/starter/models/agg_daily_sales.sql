select order_date, count(*) as orders, sum(amount) as revenue
from orders
where status <> 'cancelled'
group by order_date
