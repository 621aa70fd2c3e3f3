"""Runs the llama-server that the xllamacpp package contains, with the options that tests and benchmarks pass.

conda-forge builds llama.cpp without AVX2, which makes quantised models several times slower and changes their rounding.
This build has the same CPU kernels as the `gguf` extra.
"""

import argparse
import threading

import xllamacpp

_PARAMETER_BY_OPTION = {"--port": "port", "-np": "n_parallel", "-c": "n_ctx", "-ub": "n_ubatch"}


def main() -> None:
    parser, parameters = argparse.ArgumentParser(description=__doc__), xllamacpp.CommonParams()
    for option, name in _PARAMETER_BY_OPTION.items():
        parser.add_argument(option, dest=name, type=int, default=getattr(parameters, name))
    parser.add_argument("-m", dest="path", required=True)
    parser.add_argument("-t", dest="thread_count", type=int, required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--offline", action="store_true")
    options = parser.parse_args()
    for name in (*_PARAMETER_BY_OPTION.values(), "offline"):
        setattr(parameters, name, getattr(options, name))
    parameters.model.path, parameters.hostnames = options.path, [options.host]
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = options.thread_count
    server = xllamacpp.Server(parameters)
    print(f"Listening on {server.listening_address}", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main()
