"""Tables that a model builds from other tables, in the slices that its plan allows."""
