"""Metrics, statistics, runs, tuning, views and reports. No module here imports Streamlit."""
