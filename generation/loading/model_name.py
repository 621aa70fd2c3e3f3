"""The syntax of a Hub model's name: `owner/model`, or `owner/repository/file.gguf`, and optionally `@revision`."""

from pathlib import Path


def split_revision(name: str) -> tuple[str, str | None]:
    """Return `name` without its revision, and the branch, tag or commit. An `@` in a path on disk is no revision."""
    bare_name, separator, revision = name.partition("@")
    if not separator or name.startswith(("/", ".", "~")) or Path(name).exists():
        return name, None
    if revision.endswith(".gguf") and "/" in revision:  # owner/repository@revision/file.gguf, as in hf:// paths
        revision, _, file_name = revision.partition("/")
        bare_name += f"/{file_name}"
    return bare_name, revision


def append_revision(name: str, revision: object) -> str:
    if not isinstance(revision, str) or not revision:
        raise ValueError(f"revision must be a branch, a tag or a commit hash, not {revision!r}")
    if (existing := split_revision(name)[1]) not in (None, revision):
        raise ValueError(f"revision is {revision!r}, but the model's name already has the revision {existing!r}")
    return name if existing else f"{name}@{revision}"
