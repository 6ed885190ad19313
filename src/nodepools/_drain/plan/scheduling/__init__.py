"""Where kube-scheduler and the node autoscalers could put the pods that move."""
