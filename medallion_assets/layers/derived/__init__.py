"""Tables that a model builds from other tables, a day at a time."""
