"""Work out a template's chat format: render placeholder messages, and see what surrounds them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, TypeAlias

from batchlens.core.chat_format import ASSISTANT, ChatFormat, Header
from batchlens.core.errors import BatchlensError
from batchlens.core.tokenizer import COMMON_TURN_ENDS
from batchlens.pretrained.chat_template import ChatTemplates
from batchlens.pretrained.template_seams import seams

Parts: TypeAlias = "tuple[str, ...]"

_MARKER = r"<[^<>\s]+>|\[[^\[\]\s\"]+\]"
_MAX_HEADER_CHARACTERS = 256  # Searching for a longer one would be slow.
_TEXT, _FUNCTION = "Qzxtext", "qzxfunction"
_CALL_ID = "qzxcallid"  # Mistral's templates insist on nine letters.
_TOOL = {
    "type": "function",
    "function": {
        "name": _FUNCTION,
        "description": "A tool.",
        "parameters": {
            "type": "object",
            "properties": {"key": {"type": "string", "description": "A key."}},
            "required": ["key"],
        },
    },
}


def probe(templates: ChatTemplates, added: Collection[str]) -> ChatFormat:
    """`added`: the tokenizer's added tokens. The format is empty if no plain chat renders."""
    for as_parts in (False, True):  # Some templates for pictures take only a list of parts.
        with suppress(BatchlensError):
            return _Probe(templates, added, as_parts).chat_format()
    return ChatFormat()


class _Probe:
    def __init__(self, templates: ChatTemplates, added: Collection[str], as_parts: bool) -> None:
        self._templates, self._as_parts = templates, as_parts
        self._tokens = {text for text in added if text.strip()}
        self._bos, self._eos = (templates.tokens.get(f"{role}_token") for role in ("bos", "eos"))

    def chat_format(self) -> ChatFormat:
        chat = ["user", ASSISTANT, "user", ASSISTANT]
        opening, to_answer, to_user, _, closing = self._gaps(chat)
        user_end, prompt = self._end_and_prompt(to_answer, to_user)
        user = self._without_bos(_after(_common_end(opening, to_user), user_end))
        ends = self._markers(to_user[: len(to_user) - len(user)])
        ends = [text for text in ends if text != self._bos or text == self._eos] or [""]
        written, closing = closing, _without_end(closing, prompt)
        # A turn without an end of its own stops on the next speaker's marker.
        stops = [ends[-1], *(self._markers(closing)[-1:] or self._markers(user[:1]))]
        headers = [Header("user", user, 0, user_end), Header(ASSISTANT, prompt, 0, ends[-1])]
        with suppress(BatchlensError):
            headers += self._system(opening, user, user_end)
        for arguments in ({"key": "value"}, '{"key": "value"}'):
            with suppress(BatchlensError):
                more, stop = self._tool(arguments, prompt, user_end, stops)
                headers, stops = headers + more, [*stops, stop]
                break
        # A setting that we cannot know may choose another end, such as Llama 3's `<|eom_id|>`.
        sources = self._templates.sources.values()
        stops += [end for end in COMMON_TURN_ENDS if any(end in source for source in sources)]
        headers = list(self._told_apart(headers))
        return ChatFormat(
            tuple(headers),
            tuple(sorted(set(stops) - {""})),
            tuple(seams(self._templates, headers, self._as_parts)),
            opens_with_bos=opening[:1] == (self._bos,)
            and all(h.parts[0] != self._bos for h in headers),
            always_prompts=written != closing,
            adds_system=any(h.speaker == "system" and h.mark in "".join(opening) for h in headers),
        )

    def _gaps(self, roles: list[str], prompt: bool = False) -> list[Parts]:
        """What the template writes before, between and after the messages."""
        gaps = self._render(list(map(self._message, roles)), prompt=prompt).split(_TEXT)
        if len(gaps) != len(roles) + 1:
            raise BatchlensError("The chat template does not write each message once.")
        return list(map(self._split, gaps))

    def _message(self, role: str, text: str = _TEXT, **more: Any) -> dict[str, Any]:
        content = [{"type": "text", "text": text}] if self._as_parts else text
        return {"role": role, "content": content, **more}

    def _render(self, messages: list[Any], tools: Any = None, prompt: bool = False) -> str:
        return self._templates.render(messages, tools, prompt)

    def _split(self, text: str) -> Parts:
        present = sorted((token for token in self._tokens if token in text), key=len, reverse=True)
        marker = "|".join([*map(re.escape, present), _MARKER])
        return tuple(re.findall(rf"{marker}|\s|(?:(?!{marker})\S)+", text))

    def _markers(self, parts: Parts) -> list[str]:
        return [part for part in parts if part in self._tokens or re.fullmatch(_MARKER, part)]

    def _without_bos(self, header: Parts) -> Parts:
        """Llama 2 starts each exchange with the BOS. In ChatML the BOS may be the header's."""
        has_bos = header[:1] == (self._bos,) and self._markers(header[1:2])
        return header[1:] if has_bos else header

    def _end_and_prompt(self, to_answer: Parts, to_user: Parts) -> tuple[str, Parts]:
        """The marker that ends the user's turn, and the header of the model's."""
        plain, prompted = (self._gaps(["user"], prompt)[-1] for prompt in (False, True))
        if plain != prompted:
            end = _common_start(plain, prompted)
            return _last(self._markers(end)), _stripped(prompted[len(end) :])
        # The template writes the header either always or never.
        shared = _first([text for text in self._markers(to_answer)[:1] if text in to_user])
        return shared, _after(to_answer, shared)

    def _system(self, opening: Parts, user: Parts, user_end: str) -> list[Header]:
        before, after, _ = self._gaps(["system", "user"])
        if not user or user[0] not in after:  # The prompt is put inside the user's turn.
            return []
        end = user_end if user_end in after else _first(self._markers(_without_end(after, user)))
        renamed = "".join(user).replace("user", "system").replace("User", "System")
        renamed = renamed.replace("USER", "SYSTEM")
        if renamed != "".join(user) and renamed in (text := "".join(before)):
            rest = text.rpartition(renamed)[2]
            return [Header("system", self._split(renamed + ("" if rest.strip() else rest)), 0, end)]
        # Else it is the marker before the prompt, unless every chat starts with that.
        marker = _last(self._markers(before))
        if marker in ("", _last(self._markers(_without_end(opening, user)))):
            return []
        return [
            Header("system", (marker, *takewhile(str.isspace, _following(before, marker))), 0, end)
        ]

    def _tool(
        self, arguments: Any, prompt: Parts, user_end: str, stops: list[str]
    ) -> tuple[list[Header], str]:
        """The headers around a tool's result, and the marker that ends a tool call."""
        function = {"name": _FUNCTION, "arguments": arguments}
        calls = [{"type": "function", "id": _CALL_ID, "function": function}]
        chat = [self._message("user"), self._message(ASSISTANT, "", tool_calls=calls)]
        call = _without_end(self._split(self._render(chat, [_TOOL]).rpartition(_TEXT)[2]), prompt)
        chat += [
            self._message("tool", name=_FUNCTION, tool_call_id=_CALL_ID),
            self._message(ASSISTANT),
        ]
        if len(gaps := self._render(chat, [_TOOL]).split(_TEXT)) != 4:
            return [], ""  # It drops tool results.
        to_result, to_answer = map(self._split, gaps[1:3])
        header = to_result[len(_common_start(call, to_result)) :]
        stop = self._call_end(call)
        if stop in header or user_end in header:  # The last turn is written in another way.
            header = _after(header, user_end if user_end in header else stop)
        if not stop:
            stop = _first(self._markers(header[:1]))
        elif stop not in stops and not (user_end and self._markers(header[:1])):
            header = (stop, *header)  # The call ends on the start of the result, as in GLM.
        header = self._split("".join(header).partition(_FUNCTION)[0].partition(_CALL_ID)[0])
        has_prompt = bool(prompt) and prompt[0] in to_answer
        end = _last(
            self._markers(to_answer[: to_answer.index(prompt[0])] if has_prompt else to_answer)
        )
        headers = [Header("tool", _stripped(header), 0, end)]
        if end and not has_prompt and end not in stops:  # The answer follows the result directly.
            headers.append(Header(ASSISTANT, (end,), 0, stops[0]))
        return headers, stop

    def _call_end(self, call: Parts) -> str:
        """Its last marker, unless that only closes a bracket, as `</tool_call>` does."""
        markers = self._markers(call)
        names = [re.sub(r"\W", "", text) for text in markers]
        is_bracket = bool(markers) and "call" in names[-1] and names[-1] in names[:-1]
        return "" if is_bracket else _last(markers)

    def _told_apart(self, headers: list[Header]) -> Iterator[Header]:
        """Set how many parts each needs. One that says no more than an earlier one is dropped."""
        distinct = {header.parts: header for header in reversed(headers)}
        kept = [h for h in reversed(distinct.values()) if set(h.parts) - {self._bos, self._eos}]
        kept = [header for header in kept if len("".join(header.parts)) <= _MAX_HEADER_CHARACTERS]
        for header in kept:
            parts = header.parts
            words = takewhile(lambda part: part != "\n" and not self._markers((part,)), parts)
            shared = (len(_common_start(parts, other.parts)) for other in kept)
            required = max([1, len(list(words)), *(n + 1 for n in shared if n < len(parts))])
            # Spaces tell nothing, so the last part that is needed is never one.
            needed = [n + 1 for n, part in enumerate(parts) if not part.isspace()]
            yield header._replace(required=next((n for n in needed if n >= required), needed[-1]))


def _common_start(first: Parts, second: Parts) -> Parts:
    pairs = zip(first, second, strict=False)
    return tuple(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _common_end(first: Parts, second: Parts) -> Parts:
    return _common_start(first[::-1], second[::-1])[::-1]


def _after(parts: Parts, marker: str) -> Parts:
    """What follows the marker, if it is there, without the white space between."""
    return _stripped(_following(parts, marker) if marker in parts else parts)


def _following(parts: Parts, marker: str) -> Parts:
    return parts[parts.index(marker) + 1 :]


def _without_end(parts: Parts, end: Parts) -> Parts:
    return parts[: -len(end)] if end and parts[-len(end) :] == end else parts


def _stripped(parts: Parts) -> Parts:
    return parts[len(list(takewhile(str.isspace, parts))) :]


def _first(markers: list[str]) -> str:
    return markers[0] if markers else ""


def _last(markers: list[str]) -> str:
    return markers[-1] if markers else ""
