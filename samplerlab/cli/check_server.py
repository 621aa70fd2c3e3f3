"""Test whether a server applies each stage of a chain, in order. The exit status is 3 if it does not."""

import sys
from argparse import ArgumentParser, Namespace

from samplerlab.cli import printing, shared_options

FAILED_EXIT_STATUS = 3  # 1 is an error, and 2 is argparse's


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("server", metavar="URL", help="such as http://127.0.0.1:11434#NAME; see SAMPLERLAB_API_KEY")
    parser.add_argument("--chain", required=True, help="such as 'top_p(0.9) | temperature(0.7)'")
    parser.add_argument(
        "--use-server-defaults",
        action="store_true",
        help="send no sampling settings, to test the server's flags or Modelfile against the chain",
    )
    parser.add_argument("--prompt", action="append", default=[], help="a further text to find positions in; repeatable")
    parser.add_argument("--max-draws", type=int, default=1000, metavar="N", help="the most tokens to draw (1000)")
    parser.add_argument("--seed", type=int, default=0, help="selects the seeds of the requests (0)")
    shared_options.add_json_argument(parser)


def run_command(options: Namespace) -> int:
    from tqdm import tqdm

    from samplerlab.analysis.server_check.api import check_server, describe_token_limit
    from samplerlab.analysis.server_check.result import CheckVerdict

    def show_status(status: str) -> None:
        if pending_notes:  # printed only once the request has been validated
            status_line.write(pending_notes.pop(), file=sys.stderr)
        status_line.set_description_str(status)

    pending_notes = [describe_token_limit(options.max_draws, len(options.prompt))]
    with tqdm(bar_format="{desc}", leave=False, disable=not sys.stderr.isatty()) as status_line:
        result = check_server(
            options.server,
            options.chain,
            use_server_defaults=options.use_server_defaults,
            prompts=options.prompt,
            max_draws=options.max_draws,
            seed=options.seed,
            progress=show_status,
        )
    if options.json:
        printing.print_json(result.to_dict())
    else:
        printing.print_text(str(result))
    return FAILED_EXIT_STATUS if result.verdict is CheckVerdict.FAILED else 0
