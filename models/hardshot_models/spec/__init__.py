"""What describes models, recipes and data sets. It never loads torch, so the API may import it."""
