"""Where training runs: in this process, on a Dask cluster, or on the workers of a Prefect pool. The job is the same."""
