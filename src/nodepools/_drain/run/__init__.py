"""Carrying a drain out: cordons, evictions, and the wait for workloads to recover."""
