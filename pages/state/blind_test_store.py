"""The visitor's blind tests. Each vote is written to disk, so that it survives a reload and a restart."""

from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from samplerlab.analysis.storage import file_io
from samplerlab.analysis.tuning.blind_test import BlindTest
from samplerlab.pages.state import visitor


def list_tests() -> dict[str, BlindTest]:
    """Return the visitor's tests by name, newest first. Unreadable files are skipped."""
    tests = {}
    for path in _get_directory().glob("*.json"):
        with suppress(ValueError, OSError):
            tests[path.stem] = BlindTest.model_validate_json(path.read_bytes())
    return dict(sorted(tests.items(), key=lambda item: item[1].created, reverse=True))


def add_test(test: BlindTest) -> str:
    """Store a new test and return its name."""
    visitor.check_storage_quota()
    save_test(name := f"blind-{token_hex(5)}", test)
    return name


def save_test(name: str, test: BlindTest) -> None:
    file_io.write_atomically(_get_directory() / f"{name}.json", test.model_dump_json().encode())


def _get_directory() -> Path:
    return visitor.get_data_directory() / "blind_tests"
