"""The parts of an inspector: good patches, the judge of other ones, and what it reports."""
