"""Label tables: reading their formats, finding their columns, and labelling images from them."""
