"""Bronze: every record as it came, exactly once."""
