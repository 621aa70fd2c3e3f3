from samplerlab.samplers.grammar.constraint import GrammarConstraint
from samplerlab.samplers.grammar.gbnf import translate_gbnf
from samplerlab.samplers.grammar.matcher import LarkGrammar
from samplerlab.samplers.parsing import parameters


class Grammar(GrammarConstraint):
    """Keep only the tokens with which the output can still match a GBNF grammar."""

    name, example = "grammar", """grammar('root ::= " "? ("yes" | "no")')"""
    formula = (
        "Keep a token if the output plus that token is a prefix of a string that matches the grammar. "
        "Keep the EOS tokens if the output is a complete match."
    )
    source = "llama.cpp"

    gbnf: str = parameters.text('The GBNF rules, one per line, such as root ::= "yes" | "no".')
    root: str = parameters.text("The rule that the whole output must match.", default="root", advanced=True)

    def build_grammar(self) -> LarkGrammar:
        return translate_gbnf(self.gbnf, self.root)
