"""The data types of requests and results."""
