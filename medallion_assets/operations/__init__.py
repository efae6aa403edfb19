"""What operators ask of the lake."""
