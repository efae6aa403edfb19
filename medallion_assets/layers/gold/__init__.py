"""Gold: the tables of a data product, published together."""
