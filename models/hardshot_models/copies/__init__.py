"""Which images are copies of one another: `near` ones, `augmented` ones and `duplicates`.

It needs no torch, since the service `splits` data sets by it.
"""
