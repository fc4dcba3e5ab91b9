"""The blob store, the references that keep blobs alive, and what is stored in both it and the
database."""
