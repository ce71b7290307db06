"""The library that the flows call. It never imports Prefect or Great Expectations."""
