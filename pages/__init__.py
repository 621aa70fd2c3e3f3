"""The Streamlit app: one package for each page, listed in navigation.py."""
