"""Example presets. Each shows a pitfall that occurs in real ones."""

EXAMPLES = {
    "llama.cpp flags, with implicit defaults": (
        "llama-server -m model.gguf \\\n  --temp 1.2 --top-p 0.9 \\\n  --repeat-penalty 1.1\n"
    ),
    "A generation_config.json that does not sample": (
        '{\n  "temperature": 0.7,\n  "top_p": 0.9,\n  "transformers_version": "4.51.0"\n}\n'
    ),
    "An Ollama Modelfile with an obsolete key": (
        'FROM llama3.2\nPARAMETER temperature 1.1\nPARAMETER mirostat 2\nPARAMETER stop "<|eot_id|>"\n'
    ),
    "A request body that several engines accept": '{\n  "temperature": 1.3,\n  "top_p": 0.9,\n  "max_tokens": 200\n}\n',
    "A SillyTavern preset with two sampler orders": (
        '{\n  "temp": 1.8,\n  "min_p": 0.08,\n  "rep_pen": 1.1,\n  "rep_pen_range": 0,\n'
        '  "sampler_priority": ["temperature", "min_p"],\n  "samplers": ["min_p", "temperature"]\n}\n'
    ),
    "A model card with two modes": (
        "For thinking mode, use Temperature=0.6, TopP=0.95, TopK=20 and MinP=0.\n"
        "For direct answers, use Temperature=0.7, TopP=0.8, TopK=20 and MinP=0.\n"
    ),
    "A text-generation-webui preset": "temperature: 1.4\ntemperature_last: true\nmin_p: 0.05\nepsilon_cutoff: 3\n",
}
