"""Process resources: free memory and CPU threads."""
