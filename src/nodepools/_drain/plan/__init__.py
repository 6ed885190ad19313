"""What follows from a snapshot of the cluster. Nothing here changes it."""
