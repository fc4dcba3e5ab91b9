"""Inspection on real products, beside anomalib."""
