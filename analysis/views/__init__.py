"""HTML and Plotly figures from plain data, shared by the app and the reports. No module here imports Streamlit."""
