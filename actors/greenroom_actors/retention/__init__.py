"""Getting space back: retirement, collection, the read leases that delay it, and exclusive Workspaces."""
