"""Partitioned data on a Dask cluster. Dask is imported only when such data is read."""
