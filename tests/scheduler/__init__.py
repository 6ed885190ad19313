"""The plan's word on room, held against what the real scheduler then does."""
