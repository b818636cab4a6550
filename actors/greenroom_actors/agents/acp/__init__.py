"""Coding agents that speak version 1 of the Agent Client Protocol on their standard input and output."""
