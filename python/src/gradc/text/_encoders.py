"""From texts to the inputs of a model, with the model's own tokenizer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from gradc._errors import Error
from gradc.text._rows import Row

IGNORED = -100
Sample = dict[str, Any]

# No template changes it, and no text has it.
_STAND_IN = "\ue000gradc\ue001"


class Encoder:
    def __init__(self, tokenizer: Any, longest: int) -> None:
        if not tokenizer.is_fast:
            raise Error("this needs a fast tokenizer, of the package tokenizers")
        self.tokenizer, self.longest, self.cut_count = tokenizer, longest, 0
        added = tokenizer.added_tokens_decoder
        self._special = {number for number, token in added.items() if token.special}

    def _encode(self, *texts: Any, **options: Any) -> Any:
        if (
            len((tokens := self.tokenizer(*texts, verbose=False, **options))["input_ids"])
            <= self.longest
        ):
            return tokens
        self.cut_count += 1
        return self.tokenizer(*texts, truncation=True, max_length=self.longest, **options)

    def _inputs(self, tokens: Any) -> Sample:
        """The mask follows from the lengths."""
        return {name: tokens[name] for name in ("input_ids", "token_type_ids") if name in tokens}

    @cached_property
    def _adds_an_end(self) -> bool:
        return self.tokenizer("a")["input_ids"][-1] in self._special

    def _ended(self, text: str) -> str:
        """A decoder learns where a text ends only from a token that most tokenizers leave out."""
        end = self.tokenizer.eos_token
        is_closed = not end or text.endswith(end) or self._adds_an_end
        return text if is_closed else text + end

    def texts(self, *texts: str) -> Sample:
        return self._inputs(self._encode(*texts))

    def document(self, text: str) -> Sample:
        return self.texts(self._ended(text))

    def tagged(self, words: Sequence[str], tags: Sequence[int]) -> Sample:
        """Only a word's first token has its tag."""
        tokens = self._encode(list(words), is_split_into_words=True)
        owners = tokens.word_ids()
        labels = [
            IGNORED if word is None or word == before else tags[word]
            for before, word in zip([None, *owners], owners, strict=False)
        ]
        return self._inputs(tokens) | {"labels": labels}

    def completion(self, prompt: str, answer: str) -> Sample:
        text = self._ended(prompt + answer)
        return self._with_answers(text, [(len(prompt), len(text))], add_special_tokens=True)

    def chat(self, row: Row, messages: list[dict[str, Any]], first_answer: int = 0) -> Sample:
        """Each of the assistant's turns is learned, from that one on."""
        whole, spans = self._rendered(row, messages), []
        for turn, message in enumerate(messages):
            if message["role"] != "assistant" or turn < first_answer:
                continue
            # What the template puts around a turn shows where the turn lies.
            others = [*messages[:turn], message | {"content": _STAND_IN}, *messages[turn + 1 :]]
            before, found, after = self._rendered(row, others).partition(_STAND_IN)
            if not (found and whole.startswith(before) and whole.endswith(after)):
                row.refuse(
                    f"the chat template rewrites message {turn + 1}, so its tokens cannot be told"
                )
            spans.append((len(before), len(whole) - len(after)))
        return self._with_answers(whole, spans, add_special_tokens=False)

    def _rendered(self, row: Row, messages: list[dict[str, Any]]) -> str:
        from jinja2 import TemplateError

        if not self.tokenizer.chat_template:
            raise Error(
                f"the tokenizer of '{self.tokenizer.name_or_path}' has no chat template: "
                "give that of a model for chats, or write the samples as 'prompt' and 'completion'"
            )
        try:
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False))
        except TemplateError as error:
            row.refuse(f"the chat template refuses this chat: {error}")

    def _with_answers(self, text: str, spans: list[tuple[int, int]], **options: Any) -> Sample:
        tokens = self._encode(text, return_offsets_mapping=True, **options)
        labels = []
        for token, (start, end) in zip(tokens["input_ids"], tokens["offset_mapping"], strict=True):
            is_inside = any(end > first and start < last for first, last in spans)
            # The token that ends a turn is learned too, so that the model stops.
            is_closing = token in self._special and any(
                start >= last and not text[last:start].strip() for _, last in spans
            )
            labels.append(token if is_inside or is_closing else IGNORED)
        return self._inputs(tokens) | {"labels": labels}
