domain: mobility
owner: mobility-data
version: 1.0.0
description: Cities, drivers and vehicles, effective-dated.
job: dimension_loading

tables:
  dim_city:
    description: One row for each span of time in which a city stayed the same.
    model: medallion_assets.domains.mobility.dim_city:dim_city
    inputs:
      history: mobility_clean.cities_history
    key: [city_id, valid_from]
    columns:
      city_id: {type: int, derived_from: [history.city_id]}
      valid_from: {type: timestamptz, derived_from: [history._source_ts]}
      valid_to: {type: timestamptz, derived_from: [history._source_ts], description: Exclusive. Null while it holds.}
      is_current: {type: boolean, required: true, derived_from: [history._op]}
      name: {type: string, derived_from: [history.name]}
      currency: {type: string, derived_from: [history.currency]}
      commission_rate: {type: "decimal(5,4)", derived_from: [history.commission_rate]}

  dim_driver:
    description: One row for each span of time in which a driver's city, tier and status stayed the same.
    model: medallion_assets.domains.mobility.dim_driver:dim_driver
    inputs:
      history: mobility_clean.drivers_history
    key: [driver_id, valid_from]
    columns:
      driver_id: {type: string, pii: token, subject: driver, derived_from: [history.driver_id]}
      valid_from: {type: timestamptz, derived_from: [history._source_ts]}
      valid_to: {type: timestamptz, derived_from: [history._source_ts], description: Exclusive. Null while it holds.}
      is_current: {type: boolean, required: true, derived_from: [history._op]}
      city_id: {type: int, derived_from: [history.city_id]}
      tier: {type: string, derived_from: [history.tier]}
      status: {type: string, derived_from: [history.status]}

  dim_vehicle:
    description: One row for each span of time in which a vehicle stayed the same.
    model: medallion_assets.domains.mobility.dim_vehicle:dim_vehicle
    inputs:
      history: mobility_clean.vehicles_history
    key: [vehicle_id, valid_from]
    columns:
      vehicle_id: {type: long, derived_from: [history.vehicle_id]}
      valid_from: {type: timestamptz, derived_from: [history._source_ts]}
      valid_to: {type: timestamptz, derived_from: [history._source_ts], description: Exclusive. Null while it holds.}
      is_current: {type: boolean, required: true, derived_from: [history._op]}
      vehicle_class: {type: string, derived_from: [history.vehicle_class]}
      fuel: {type: string, derived_from: [history.fuel]}
      seats: {type: int, derived_from: [history.seats]}
