"""The entry for `streamlit run app.py`."""

import streamlit as st

from samplerlab.generation.clients.remote.allowlist import restrict_servers
from samplerlab.pages.navigation import main
from samplerlab.pages.server.application import SERVER_OPTIONS

restrict_servers()
app = st.App(main, **SERVER_OPTIONS)
