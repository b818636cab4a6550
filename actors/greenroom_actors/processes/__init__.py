"""Starting other programs: commands and ACP agents."""
