"""A stand-in for Karpenter, which works on either back end and on any cloud."""
