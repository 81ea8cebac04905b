"""Life percentiles, mean life and reliability, with bounds that hold for few failures."""
