"""What outlives a script rerun: session settings, loaded models, background jobs and stored results."""
