"""What workers do for classifiers: their jobs, and answering single images."""
