"""Each thing a caller can do, written once. The HTTP surfaces are spellings of these.

Every method takes the caller first and authorizes it afresh.
"""
