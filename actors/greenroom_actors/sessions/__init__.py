"""The Session actor and its parts.

command -> mailbox -> actor -> log -> group commit -> feed -> viewers
agent output ---------------->                          \\-> materializer -> Items
"""
