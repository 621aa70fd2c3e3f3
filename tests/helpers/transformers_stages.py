"""For each stage that transformers implements, a function from the stage and the history to its logits processor."""

import transformers as hf


def _build_repetition_processor(stage, history):
    return hf.RepetitionPenaltyLogitsProcessor(stage.repeat, None if stage.count_prompt else history.prompt_length)


def _make_warper_factory(warper_class, parameter_name):
    return lambda stage, _: warper_class(stage.values[parameter_name], min_tokens_to_keep=stage.min_keep)


PROCESSORS = {
    "temperature": lambda stage, _: hf.TemperatureLogitsWarper(stage.t),
    "top_k": _make_warper_factory(hf.TopKLogitsWarper, "k"),
    "top_p": _make_warper_factory(hf.TopPLogitsWarper, "p"),
    "min_p": _make_warper_factory(hf.MinPLogitsWarper, "p"),
    "typical": _make_warper_factory(hf.TypicalLogitsWarper, "p"),
    "epsilon": _make_warper_factory(hf.EpsilonLogitsWarper, "e"),
    "eta": _make_warper_factory(hf.EtaLogitsWarper, "e"),
    "top_h": lambda stage, _: hf.TopHLogitsWarper(stage.h),
    "penalties": _build_repetition_processor,
    "no_repeat_ngram": lambda stage, _: hf.NoRepeatNGramLogitsProcessor(stage.n),
    "logit_bias": lambda stage, _: hf.SequenceBiasLogitsProcessor({(k,): v for k, v in stage.bias.items()}),
    "ban": lambda stage, _: hf.NoBadWordsLogitsProcessor([[token] for token in stage.tokens]),
    "allow": lambda stage, _: hf.PrefixConstrainedLogitsProcessor(lambda *_: list(stage.tokens), 1),
    "ignore_eos": lambda _, history: hf.SuppressTokensLogitsProcessor(history.vocab.eos_token_ids),
}
