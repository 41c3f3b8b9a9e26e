"""The only place that schedules Dask tasks."""
