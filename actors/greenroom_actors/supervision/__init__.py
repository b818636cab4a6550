"""Supervisors, mailboxes and the small primitives that actors are made of."""
