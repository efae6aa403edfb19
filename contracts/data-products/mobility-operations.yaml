domain: mobility
owner: mobility-data
version: 1.0.0
description: Trips, shifts and each city's day, certified by region.
job: daily_gold_publish
watermarks:
  - mobility_clean.location_pings.event_time
  - mobility_clean.trip_events.event_time
  - mobility_clean.dispatch_events.event_time
certify_after: 3h
due: "06:00"

consumers:
  city_operations_board:
    description: Demand, supply and fares of each city.
    tables: [fact_city_day]

tables:
  fact_trip:
    description: One row for each trip, on the local day of its request. Cancelled and unfinished ones too.
    model: medallion_assets.domains.mobility.fact_trip:fact_trip
    inputs:
      trips: {table: mobility_enriched.trip_lifecycles, by: partition}
      routes: {table: mobility_enriched.trip_routes, by: partition}
      matches: {table: mobility_enriched.dispatch_matches, by: [trip_id]}
      cities: {table: mobility_mart.dim_city, by: [city_id]}
      drivers: {table: mobility_mart.dim_driver, by: [driver_id]}
      vehicles: {table: mobility_mart.dim_vehicle, by: [vehicle_id]}
    key: [trip_id]
    region: region
    partition: business_date
    columns:
      trip_id: {type: string, derived_from: [trips.trip_id]}
      region: {type: string, required: true, derived_from: [trips.region]}
      business_date: {type: date, required: true, derived_from: [trips.business_date]}
      status: {type: string, required: true, derived_from: [trips.status]}
      cancelled_by: {type: string, derived_from: [trips.cancelled_by]}
      rider_id: {type: string, pii: token, subject: rider, derived_from: [trips.rider_id]}
      city_id: {type: int, required: true, derived_from: [trips.city_id]}
      city_valid_from:
        type: timestamptz
        derived_from: [cities.valid_from]
        description: With city_id, a row of dim_city.
      commission_rate: {type: "decimal(5,4)", derived_from: [cities.commission_rate]}
      driver_id: {type: string, pii: token, subject: driver, derived_from: [trips.driver_id, matches.driver_id]}
      driver_valid_from: {type: timestamptz, derived_from: [drivers.valid_from]}
      driver_tier: {type: string, derived_from: [drivers.tier]}
      vehicle_id: {type: long, derived_from: [trips.vehicle_id, matches.vehicle_id]}
      vehicle_valid_from: {type: timestamptz, derived_from: [vehicles.valid_from]}
      vehicle_class: {type: string, derived_from: [vehicles.vehicle_class]}
      offers: {type: int, derived_from: [matches.offers]}
      declines: {type: int, derived_from: [matches.declines]}
      requested_at: {type: timestamptz, derived_from: [trips.requested_at]}
      matched_at: {type: timestamptz, derived_from: [matches.matched_at]}
      started_at: {type: timestamptz, derived_from: [trips.started_at]}
      ended_at: {type: timestamptz, derived_from: [trips.ended_at]}
      wait_s: {type: long, derived_from: [trips.requested_at, trips.started_at]}
      duration_s: {type: long, derived_from: [trips.started_at, trips.ended_at]}
      distance_km:
        type: double
        derived_from: [routes.distance_km]
        description: Null with fewer than two unflagged pings.
      route:
        type: list<string>
        derived_from: [routes.route]
        description: The H3 cells that it passed, at resolution 7.
      pickup_cell: {type: string, derived_from: [routes.route]}
      dropoff_cell: {type: string, derived_from: [routes.route]}
      pings: {type: int, derived_from: [routes.pings]}
      flagged_pings: {type: int, derived_from: [routes.flagged_pings]}
      last_ping_at: {type: timestamptz, derived_from: [routes.last_ping_at]}
      fare: {type: "decimal(14,2)", derived_from: [trips.fare], description: "Of a cancelled trip, any fee."}
      currency: {type: string, derived_from: [trips.currency, cities.currency]}
    checks:
      fares_equal_silver:
        description: A trip that ended on its own day has the fare and currency of that event in Silver.
        by: partition
        sql: |
          select trip_id, trip.region, trip.business_date
          from fact_trip as trip
          join mobility_clean.trip_events as event using (trip_id)
          where event.event_type = trip.status and event.event_time = trip.ended_at
          group by all
          having not bool_or(trip.fare is not distinct from event.fare
                             and (event.currency is null or trip.currency = event.currency))
      every_request_is_a_trip:
        description: A trip that Silver has a request for on this day is not among the day's trips.
        severity: warn
        by: partition
        sql: |
          select trip_id, region, business_date
          from mobility_clean.trip_events
          anti join fact_trip using (trip_id, region, business_date)
          where event_type = 'requested'
      completed_trips_have_fares:
        description: A completed trip has no fare or no currency.
        severity: warn
        by: partition
        sql: select trip_id, region, business_date from fact_trip where status = 'completed' and fare is null

  fact_driver_shift:
    description: One row for each shift and local day, so a shift across midnight has two that add up to it.
    model: medallion_assets.domains.mobility.fact_driver_shift:fact_driver_shift
    inputs:
      events: {table: mobility_clean.dispatch_events, by: partition, lookback: 1, lookahead: 1}
      trips: {table: mobility_mart.fact_trip, by: partition, lookback: 1}
      drivers: {table: mobility_mart.dim_driver, by: [driver_id]}
      vehicles: {table: mobility_mart.dim_vehicle, by: [vehicle_id]}
    key: [shift_id, business_date]
    region: region
    partition: business_date
    columns:
      shift_id: {type: string, derived_from: [events.event_id], description: The event of going online.}
      region: {type: string, required: true, derived_from: [events.region]}
      business_date: {type: date, required: true, derived_from: [events.event_time]}
      city_id: {type: int, required: true, derived_from: [events.city_id]}
      driver_id: {type: string, required: true, pii: token, subject: driver, derived_from: [events.driver_id]}
      driver_valid_from: {type: timestamptz, derived_from: [drivers.valid_from]}
      vehicle_id: {type: long, derived_from: [events.vehicle_id]}
      vehicle_valid_from: {type: timestamptz, derived_from: [vehicles.valid_from]}
      shift_started_at: {type: timestamptz, required: true, derived_from: [events.event_time]}
      online_from: {type: timestamptz, required: true, derived_from: [events.event_time]}
      online_to: {type: timestamptz, required: true, derived_from: [events.event_time]}
      ended_by:
        type: string
        required: true
        values: [offline, midnight, next_shift, timeout, open]
        derived_from: [events.event_type]
      trips: {type: int, required: true, derived_from: [trips.started_at], description: That started in this part.}
      online_s: {type: long, required: true, min: 0, derived_from: [events.event_time]}
      on_trip_s:
        type: long
        required: true
        min: 0
        derived_from: [trips.started_at, trips.ended_at]
        description: With a rider on board.
      idle_s: {type: long, required: true, min: 0, derived_from: [events.event_time, trips.started_at, trips.ended_at]}

  fact_city_day:
    description: One row for each city and local day.
    model: medallion_assets.domains.mobility.fact_city_day:fact_city_day
    inputs:
      trips: {table: mobility_mart.fact_trip, by: partition}
      shifts: {table: mobility_mart.fact_driver_shift, by: partition}
      cities: {table: mobility_mart.dim_city, by: [city_id]}
    key: [region, city_id, business_date]
    region: region
    partition: business_date
    columns:
      region: {type: string, derived_from: [trips.region, shifts.region]}
      city_id: {type: int, derived_from: [trips.city_id, shifts.city_id]}
      business_date: {type: date, required: true, derived_from: [trips.business_date, shifts.business_date]}
      day_hours:
        type: double
        required: true
        derived_from: [trips.business_date]
        description: 23 or 25 when the clocks change.
      city_valid_from: {type: timestamptz, derived_from: [cities.valid_from], description: As the day began.}
      city_name: {type: string, derived_from: [cities.name]}
      trips: {type: long, required: true, derived_from: [trips.trip_id]}
      completed_trips: {type: long, required: true, derived_from: [trips.status]}
      cancelled_trips: {type: long, required: true, derived_from: [trips.status]}
      riders: {type: long, required: true, derived_from: [trips.rider_id]}
      distance_km: {type: double, required: true, derived_from: [trips.distance_km], description: Of completed trips.}
      median_wait_s: {type: double, derived_from: [trips.wait_s]}
      currency: {type: string, derived_from: [cities.currency, trips.currency]}
      fares: {type: "decimal(18,2)", required: true, derived_from: [trips.fare], description: Of completed trips.}
      cancellation_fees: {type: "decimal(18,2)", required: true, derived_from: [trips.fare]}
      trips_in_other_currencies:
        type: long
        required: true
        derived_from: [trips.currency]
        description: They are in neither amount.
      drivers: {type: long, required: true, derived_from: [shifts.driver_id]}
      online_s: {type: long, required: true, derived_from: [shifts.online_s]}
      on_trip_s: {type: long, required: true, derived_from: [shifts.on_trip_s]}
      idle_s: {type: long, required: true, derived_from: [shifts.idle_s]}
    checks:
      totals_equal_trips:
        description: Each city's trips, and their fares and fees in its currency, equal those of fact_trip.
        by: partition
        sql: |
          select region, city_id, business_date
          from fact_city_day as city
          full join trips as trip using (region, city_id, business_date)
          group by all
          having any_value(city.trips) is distinct from count(trip.trip_id)
              or any_value(city.fares + city.cancellation_fees)
                 <> coalesce(sum(trip.fare) filter (where trip.currency = city.currency), 0)
