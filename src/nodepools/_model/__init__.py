"""The values that callers give and get. Nothing here makes a request."""
