"""Confidence intervals, paired tests and findings for a table of generations. The sampling unit is the prompt.

A *setting* is one labelled source of texts, usually a model with a chain. The *baseline* is the setting that the others
are compared with. A *cell* is the texts of one setting for one prompt. A *finding* is a result as a sentence.
"""
