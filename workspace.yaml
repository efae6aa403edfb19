load_from:
  - python_module:
      module_name: medallion_assets.definitions
      location_name: medallion
