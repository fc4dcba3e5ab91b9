"""The whole service under faults, and under a greedy user."""
