"""What users and admins do with model versions."""
