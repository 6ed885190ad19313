"""What the verbs are made of: scopes, the write loop, sets of pools, and shared steps."""
