"""Extracts the answer from a model's output and compares it with the expected answer.

`grader` is the entry point. `response` isolates the reply, `matchers.selection` chooses the matchers for the expected
answer, and each matcher uses `parsing` to find the stated answer.

A *response* is an output without its echoed prompt, reasoning block and further turns. A *matcher* grades a response
against one type of expected answer. A *rule* names the method that found the answer in the response.
"""
