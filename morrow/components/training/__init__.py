"""Training: fit jobs, candidate evaluation, the promotion policy and registration."""
