"""One raw sequence as the text that TRL's trainers tokenize, and where its answers are."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchlens.core.chats import llama_factory
from batchlens.core.chats.encoder import ChatRenderer, TextEncoder
from batchlens.core.endings import may_be_cut_off
from batchlens.core.errors import BatchlensError, reason

Chat: TypeAlias = list[dict[str, Any]]

ANSWERING_ROLES = ("assistant", "gpt", "model", "function_call")
_MAX_CHARACTERS = 1 << 20
# TRL ends plain text with the EOS if it is in one of these fields.
_ENDED_FIELDS = ("text", "completion", "chosen", "rejected")
_MARK = "\ue000"  # Of private use, so no template writes it.
_QUESTION = {"role": "user", "content": ""}


class RawSequence(NamedTuple):
    row: Mapping[str, Any]
    """All the fields of the sample."""
    parts: Mapping[str, Any]
    """The fields that make the sequence, in order. Each is a text or a list of messages."""
    speaks_sharegpt: bool
    """It was stored with the roles `human` and `gpt`."""
    other_answer: Any = None
    """In a pair: the last part of the other side."""


class Conversation(NamedTuple):
    messages: Chat
    write: Callable[[Chat, bool], str]
    """The text of any messages, with or without the generation prompt."""

    def answer_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """The characters of each answer: those that change when it is replaced by a mark."""
        chat = self.messages
        for at in (at for at, message in enumerate(chat) if message["role"] in ANSWERING_ROLES):
            mark = {"role": chat[at]["role"], "content": _MARK}
            try:
                other = self.write([*chat[:at], mark, *chat[at + 1 :]], False)
            except BatchlensError:  # A template may refuse a tool's result that follows no call.
                edges = self.write(chat[:at], True), self.write(chat[: at + 1], False)
                yield _shared(text, edges[0]), _shared(text, edges[1])
                continue
            start = _shared(text, other)
            # Where the text was cut off, the last answer ends with it.
            is_open = at + 1 == len(chat) and not other.endswith(text[-1:])
            yield start, len(text) - (0 if is_open else _shared(text[start:][::-1], other[::-1]))


class PreparedText(NamedTuple):
    """With neither `prompt` nor `chat`, it has no answer: it is a document, or only a prompt."""

    text: str
    add_special: bool = True
    prompt: str | None = None
    """The answer starts at the first token that differs from this text's."""
    chat: Conversation | None = None
    """The answers are the assistant's turns."""


def _shared(one: str, other: str) -> int:
    return len(commonprefix([one, other]))  # noqa: RUF071 (Characters are meant.)


def prepared_text(
    sequence: RawSequence, encoder: TextEncoder, message_text: Callable[[dict[str, Any]], str]
) -> PreparedText:
    """`message_text` spells a message out for a tokenizer that has no chat template."""
    is_chat = any(isinstance(part, list) for part in sequence.parts.values())
    if not is_chat and "instruction" not in sequence.parts:
        prepared = _plain_text(sequence, encoder)
    elif templates := encoder.chat_templates:
        prepared = _chat_text(sequence, _with_template(sequence, templates))
        # A processor adds the tokenizer's special tokens, unless the template wrote the BOS.
        bos = templates.tokens.get("bos_token")
        has_bos = bos and prepared.text.startswith(bos)
        prepared = prepared._replace(add_special=templates.of_processor and not has_bos)
    else:

        def write(chat: Chat, prompts: bool) -> str:
            if not is_chat:
                return "\n".join(filter(None, map(message_text, chat))) + "\n" * prompts
            lines = (f"{message['role']}: {message_text(message)}\n" for message in chat)
            return "".join(lines) + "assistant:" * prompts

        prepared = _chat_text(sequence, Conversation(_messages(sequence), write))
    if len(prepared.text) > _MAX_CHARACTERS:
        raise BatchlensError(f"It has over {_MAX_CHARACTERS:,} characters.")
    return prepared


def _plain_text(sequence: RawSequence, encoder: TextEncoder) -> PreparedText:
    names, (*before, answer) = list(sequence.parts), sequence.parts.values()
    separator = "" if names[0] in ("prompt", "input") else "\n"
    text = separator.join(filter(None, [*before, answer]))
    # TRL trains decoders. A masked LM's tokenizer closes the text by itself, as T5's does.
    is_masked_lm = encoder.specials.mask is not None and len(encoder.encode("", True)) > 1
    if encoder.encoder_decoder or is_masked_lm:
        return PreparedText(text)
    prompt = None
    if before:
        prompt = text[: len(text) - len(answer)]
    elif isinstance(sequence.other_answer, str):
        prompt = answer[: _shared(answer, sequence.other_answer)].removesuffix(" ")
    eos = encoder.eos_text
    if eos and names[-1] in _ENDED_FIELDS and not answer.endswith(eos):
        text += "" if _is_open(sequence) else eos
    return PreparedText(text, prompt=prompt)


def _is_open(sequence: RawSequence) -> bool:
    """In a pair, a flag does not say which side it is about."""
    return sequence.other_answer is None and may_be_cut_off(sequence.row)


def _is_llama_factory(sequence: RawSequence) -> bool:
    chats = (part for part in sequence.parts.values() if isinstance(part, list))
    return (
        sequence.speaks_sharegpt
        or "instruction" in sequence.parts
        or isinstance(sequence.row.get("chosen"), dict)
        or any(llama_factory.is_its_message(message) for chat in chats for message in chat)
    )


def _messages(sequence: RawSequence) -> Chat:
    *prompts, answer = sequence.parts.values()
    messages: Chat = []
    if prompts and isinstance(prompts[0], list):
        messages += prompts[0]
    elif prompts and (isinstance(answer, str) or answer[0]["role"] == "assistant"):
        # Otherwise the answer is a whole chat, and the text beside it repeats its prompt.
        texts = (prompt for prompt in prompts if prompt and isinstance(prompt, str))
        messages.append(_QUESTION | {"content": "\n".join(texts)})
    messages += answer if isinstance(answer, list) else [{"role": "assistant", "content": answer}]
    if _is_llama_factory(sequence):
        return llama_factory.earlier_messages(sequence.row, messages) + messages
    return messages


def _with_template(sequence: RawSequence, templates: ChatRenderer) -> Conversation:
    row, messages = sequence.row, _messages(sequence)
    options = row.get("chat_template_kwargs")
    if options is not None and not isinstance(options, Mapping):
        raise BatchlensError("Its chat_template_kwargs is not a mapping of names to values.")
    tools = _tools(row.get("tools"))

    def write(chat: Chat, prompts: bool = False) -> str:
        chat = _as_parts(chat, row) if templates.of_processor else chat
        return templates.render(chat, tools, prompts, options)

    if _is_llama_factory(sequence):
        tools = tools and list(map(llama_factory.standard_tool, tools))
        messages = llama_factory.standard_messages(messages, write, templates.of_processor)
    return Conversation(messages, write)


def _chat_text(sequence: RawSequence, chat: Conversation) -> PreparedText:
    messages, is_prompt = chat.messages, list(sequence.parts) == ["prompt"]
    if not (text := chat.write(messages, is_prompt)):
        raise BatchlensError("The chat template gave no text for these messages.")
    if is_prompt or not any(message["role"] in ANSWERING_ROLES for message in messages):
        return PreparedText(text)
    if _is_open(sequence):
        text = _left_open(chat) or text
    if 0 < (answers := _answer_messages(sequence)) < len(messages):
        with suppress(BatchlensError):
            return PreparedText(text, prompt=chat.write(messages[:-answers], True))
    return PreparedText(text, chat=chat)


def _answer_messages(sequence: RawSequence) -> int:
    """How many of the last messages follow a prompt. 0 for a chat that is not divided so."""
    *prompts, answer = sequence.parts.values()
    other = sequence.other_answer
    if other is None and (not prompts or "instruction" in sequence.parts):
        return 0
    if not isinstance(answer, list):
        return 1
    if prompts and (isinstance(prompts[0], list) or answer[0]["role"] == "assistant"):
        return len(answer)
    if not isinstance(other, list):
        return 0
    # The prompt is what the two chats share. Each side keeps at least its last message.
    last = min(len(answer), len(other)) - 1
    differs = (at for at in range(last) if repr(answer[at]) != repr(other[at]))
    return len(answer) - next(differs, last)


def _left_open(chat: Conversation) -> str:
    """Its text up to the last generated character. "" if it does not end in an answer's text."""
    *earlier, last = chat.messages
    if last["role"] not in ANSWERING_ROLES or last.get("tool_calls"):
        return ""
    written = ("content", "reasoning_content", "thinking", "reasoning")
    key = next((key for key in written if last.get(key)), "content")
    value = last.get(key, "")
    if isinstance(value, list):
        marked: Any = [*value, {"type": "text", "text": _MARK}]
    else:
        marked = f"{value}{_MARK}"
    return chat.write([*earlier, last | {key: marked}], False).rpartition(_MARK)[0]


def _tools(stored: Any) -> list[Any] | None:
    """None for no tools, since some templates announce even an empty list."""
    try:
        tools = json.loads(stored or "[]") if isinstance(stored, str) else stored
    except (RecursionError, ValueError) as error:
        raise BatchlensError(f"Its tools are not valid JSON: {reason(error)}.") from error
    tools = tools.tolist() if isinstance(tools, np.ndarray) else tools
    if tools and not (isinstance(tools, list) and all(isinstance(t, dict) for t in tools)):
        raise BatchlensError("Its tools are not a list of JSON schemas.")
    return tools or None


def _as_parts(messages: list[dict[str, Any]], row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A processor's template gets texts as parts, and the pictures before the first question."""
    images = row.get("images")
    count = len(images) if isinstance(images, list) else int(row.get("image") is not None)
    converted = []
    for message in messages:
        if isinstance(text := message.get("content"), str):
            parts = [{"type": "text", "text": text}]
            if message["role"] == "user":
                parts, count = [{"type": "image"}] * count + parts, 0
            message = {**message, "content": parts}
        converted.append(message)
    return converted
