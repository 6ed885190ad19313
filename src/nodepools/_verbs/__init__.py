"""A file for each verb, written once for every cloud."""
