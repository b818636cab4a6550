"""The kinds of agent. Each is a `catalog.Runner`."""
