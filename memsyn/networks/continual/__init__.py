"""Class-incremental learners: SEMINAR and its baselines."""
