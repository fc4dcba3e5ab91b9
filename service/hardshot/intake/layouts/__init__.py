"""What an upload's folders say: which images are support or queries, and of which class."""
