"""A tool's whole output, from the process that prints it to the user who downloads it.

intent -> reserve -> verify dispatch -> segments -> seal both streams -> finish -> receipt -> artifacts
"""
