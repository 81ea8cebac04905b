"""The test suite. Its directories mirror `src/atrisk`; shared helpers are in `support`."""
