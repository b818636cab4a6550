"""Supervised actors and the use cases on top of them. Knows no HTTP, writes no SQL."""
