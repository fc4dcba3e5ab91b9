"""What admins do to retrain: data sets and training jobs."""
