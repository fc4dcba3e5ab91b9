"""Which images are copies of one another: `near` ones, `augmented` ones and `duplicates`.

It needs no torch and nothing else of the library, since the service splits data sets by it.
"""
