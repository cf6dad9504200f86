"""vLLM's `prompt_logprobs`, with the answer as the last assistant message. One call a query, exact."""

from __future__ import annotations

from ..logprobs import Logprobs, align, checked, is_logprob
from ..meter import Meter
from .route import Route


class PromptLogprobs(Route):
    name = "prompt_logprobs"

    def _score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        reply = self.server.chat(
            prompt,
            answer,
            meter,
            max_tokens=1,
            prompt_logprobs=1,
            continue_final_message=True,
            add_generation_prompt=False,
            return_token_ids=True,
        )
        steps = list(zip(reply["prompt_token_ids"], reply["prompt_logprobs"], strict=True))[1:]
        spans = align([step[str(token)]["decoded_token"] or "" for token, step in steps], answer)
        steps = steps[-len(spans) :]
        values = [checked(step[str(token)]["logprob"]) for token, step in steps]
        top = [max(e["logprob"] for e in step.values() if is_logprob(e["logprob"])) for _, step in steps]
        return Logprobs(spans, values, top)
