"""The event log folded into Items, and pages of them."""
