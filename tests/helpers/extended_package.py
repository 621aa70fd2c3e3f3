"""Copies the package and adds one backend file and one decoder file, as a contributor would."""

import shutil
from pathlib import Path

_REPOSITORY_ROOT = Path(__file__).parents[2]
_PLUGIN_DIRECTORY = Path(__file__).with_name("plugins")


def create_extended_package(directory):
    """Copy the package to `directory`, and return the environment variables with which Python imports that copy."""
    for name in (".streamlit", "samplerlab", "samplers", "generation", "analysis", "pages"):
        shutil.copytree(_REPOSITORY_ROOT / name, directory / name, symlinks=True)
    shutil.copy(_REPOSITORY_ROOT / "app.py", directory)
    shutil.copy(_PLUGIN_DIRECTORY / "alphabet_backend.py", directory / "generation/backends")
    shutil.copy(_PLUGIN_DIRECTORY / "nth_best_decoder.py", directory / "generation/decoders")
    return {"PYTHONPATH": str(directory)}
