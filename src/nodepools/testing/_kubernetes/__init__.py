"""The sandbox's two Kubernetes back ends."""
