"""Shares as the pages and the commands print them."""


def percent(share: float, decimals: int = 0) -> str:
    """Only all is 100%, and only none is 0%: 448 of 450 gets one more decimal."""
    if 0 < share < 1 and round(100 * share, decimals) in (0, 100):
        decimals += 1
        least = 10**-decimals / 100
        share = min(max(share, least), 1 - least)
    return f"{share:.{decimals}%}"
