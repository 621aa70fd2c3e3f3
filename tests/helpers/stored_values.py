def contains_stored_values(loaded, stored):
    """Return whether every value of the JSON document `stored` is in `loaded`, which may have further fields."""
    if isinstance(stored, dict):
        return all(key in loaded and contains_stored_values(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(contains_stored_values, loaded, stored))
    return loaded == stored
