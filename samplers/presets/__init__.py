"""Imports other engines' sampling settings as chains, and exports chains to their formats.

Each subpackage depends only on those above it:

- `steps/`: engine-independent settings, and the rewrite rules that preserve a chain's distribution.
- `engines/`: one TOML profile per engine, and the chain that an engine runs for given settings.
- `parsers/`: file content to keys and values.
- `importer/`: keys and values to a `Preset`.
- `exporter/`: a chain to text and a list of losses.

Terms:

- An *engine* is a program that samples, such as llama.cpp or vLLM. Its *profile* is the TOML file that describes it. A
  *variant* is the profile of another sampler in the same program, such as Ollama's MLX runner.
- A *front end*, such as SillyTavern, stores presets and sends them to one of several engines.
- A *form* is one format in which an engine accepts settings, such as command-line flags or a request body.
- A *setting* is one engine-independent value, such as `top_p`. A *key* is its name in a form, and an *entry* is a key
  with its value in a file. A *section* is one of the presets in a file.
- A *step* is the smallest sampling operation that an engine runs: a stage whose parameters come from settings.
- An *unmodelled* key is one that the engine applies but no stage can express.
- A *loss* is a difference between a chain and what an engine runs for its export.
"""
