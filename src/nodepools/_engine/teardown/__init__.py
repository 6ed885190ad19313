"""What deleting a cluster takes in Kubernetes: its balancers, machines and volumes."""
