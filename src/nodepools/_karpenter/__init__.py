"""The driver for Karpenter's NodePools. It needs no cloud, so every adapter has it."""
