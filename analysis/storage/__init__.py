"""Persistence shared by runs, tunings and presets: atomic writes, directory locks, documents and archives."""
