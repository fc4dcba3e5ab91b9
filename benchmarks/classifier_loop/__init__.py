"""What a lasting classifier promises: fewer labels, forecasts, alerts and a faithful export."""
