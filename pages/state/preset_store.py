"""The preset store, scoped to the current visitor's data directory. Pages access presets only through here."""

from collections.abc import Iterator
from contextlib import contextmanager

from samplerlab.analysis.presets import store
from samplerlab.pages.state import visitor

list_presets = visitor.use_data_directory()(store.list_presets)
list_errors = visitor.use_data_directory()(store.list_read_errors)
remove_preset = visitor.use_data_directory()(store.remove_preset)


@contextmanager
def prepare_write() -> Iterator[None]:
    """Check the storage quota, then scope preset writes in the `with` block to the visitor's data directory."""
    visitor.check_storage_quota()
    with visitor.use_data_directory():
        yield


save_preset = prepare_write()(store.save_preset)
