"""Full-text search: what a word is, how messages enter the index, and what a hit shows."""
