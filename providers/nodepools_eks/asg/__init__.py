"""Self-managed node groups: the Auto Scaling groups that carry a cluster's tag."""
