{{ config(materialized="table") }}

select status, count(*) as orders
from {{ source("commerce_mart", "fact_orders") }}
group by status
