"""What users do with episodes."""
