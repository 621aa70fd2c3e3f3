"""Renders one step of a completion from a server: its top logprobs and the unseen mass."""

from math import exp

from samplerlab.analysis.inspection.top_logprobs import PartialTrace, trace_top_logprobs
from samplerlab.analysis.views.figures.style import get_chain_color, to_json
from samplerlab.analysis.views.figures.top_logprobs import plot_top_logprobs
from samplerlab.analysis.views.markup import RenderedView, render_template
from samplerlab.generation.clients.remote.model import RemoteModel
from samplerlab.generation.clients.remote.step_records import classify_logprobs
from samplerlab.generation.schemas.completion import Completion


def render_server_step(
    model: RemoteModel, completion: Completion, position: int, *, column: int, number: int
) -> RenderedView:
    """Render the token at `position`. `column` and `number` identify `completion` in the Generate view."""
    token, stage = (completion.server_tokens or ())[position], model.client.logprobs_stage
    trace: PartialTrace | None = None
    unknown_reason, figures = "", {}
    if token.top_logprobs and classify_logprobs(stage, completion.chain)[0]:
        try:
            trace = trace_top_logprobs(token, completion.chain, model.client.info.vocab_size, has_output=position > 0)
        except ValueError as error:
            unknown_reason = str(error)
    if token.top_logprobs:
        figure = plot_top_logprobs(token, trace, get_chain_color(column), marks_sampled_token=True)
        figures["step_bars"] = to_json(figure)
    html = render_template(
        "server_step.html",
        column=column,
        number=number,
        completion=completion,
        position=position,
        token=token,
        probability=None if token.logprob is None else exp(token.logprob),
        stage=stage,
        trace=trace,
        unknown_reason=unknown_reason,
    )
    return RenderedView(html, figures, {})
