"""What the API and the workers share: settings, errors, tables, files and the job protocol."""
