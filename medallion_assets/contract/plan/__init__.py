"""Working out which input rows each part of a model's result depends on, so that a change reruns only that part."""
