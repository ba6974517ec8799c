"""Whisper with one LoRA adapter, in PyTorch on the CPU: the reference for an export."""

from __future__ import annotations

import json
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from peft import PeftConfig, PeftModel
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from batchlens.core.errors import BatchlensError
from batchlens.core.values import Array
from batchlens.speech.libraries import redacted_reason
from batchlens.speech.runtime import Decoded

# peft raises plain RuntimeError and ValueError, so only these words show that the layers differ.
_LAYERS_DIFFER = ("size mismatch", "adapter keys", "not found in")
_GREEDY = ("eos_token_id", "pad_token_id", "suppress_tokens", "begin_suppress_tokens")
_SHAPE = ("num_mel_bins", "d_model", "decoder_layers", "vocab_size")


def _base(name: str) -> tuple[Any, Any]:
    hint = "Check model.id or --model. A private model needs HF_TOKEN."
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.model_type != "whisper":
            raise ValueError(f"it is a {config.model_type} model, not Whisper")
        kind = transformers.WhisperForConditionalGeneration
        model = kind.from_pretrained(name, dtype=torch.float32)
        return model, transformers.WhisperProcessor.from_pretrained(name)
    except Exception as error:
        raise BatchlensError(
            f"Cannot load the model {name}: {redacted_reason(error)}.", hint
        ) from error


class TorchWhisper:
    """Unmerged, until `merged` is called."""

    def __init__(self, model: str, adapter: Path, token: str | None) -> None:
        self._base, self.processor = _base(model)
        try:
            self._peft = self._adapted(adapter)
        except Exception as error:
            if any(words in str(error) for words in _LAYERS_DIFFER):
                raise BatchlensError(
                    f"The adapter in {adapter} does not fit {model}: their layers differ.",
                    "Pass the model that it was trained on with --model.",
                ) from error
            cause = f"Cannot load the adapter in {adapter}: {redacted_reason(error)}."
            raise BatchlensError(cause, "Save the adapter again.") from error
        self._vocabulary = self.processor.tokenizer.get_vocab()
        self._generation = self._base.generation_config
        self.multilingual = bool(getattr(self._generation, "lang_to_id", None))
        self.token = self._language_token(token) if token else None
        # Drop the checkpoint's other settings, such as beams, so that both models decode alike.
        self._base.generation_config = transformers.GenerationConfig(
            **{name: getattr(self._generation, name, None) for name in _GREEDY},
            decoder_start_token_id=self._base.config.decoder_start_token_id,
            max_length=self._base.config.max_target_positions,
        )

    def _adapted(self, adapter: Path) -> Any:
        if (adapter / "tokenizer.json").is_file():  # It may have a token for the new language.
            self.processor.tokenizer = transformers.AutoTokenizer.from_pretrained(adapter)
            if len(self.processor.tokenizer) > self._base.config.vocab_size:
                self._base.resize_token_embeddings(len(self.processor.tokenizer))
        config = PeftConfig.from_pretrained(str(adapter))
        config.task_type = None  # peft's seq2seq wrapper would pass input_ids, which Whisper lacks.
        return PeftModel.from_pretrained(
            self._base, adapter, config=config, torch_device="cpu", strict_adapter_check="error"
        )

    def _language_token(self, name: str) -> str:
        """Uses the vocabulary, since the tokenizer maps an unknown token to end-of-text."""
        code = name.strip("<|>").lower()
        token = f"<|{TO_LANGUAGE_CODE.get(code, code)}|>"
        added = self._vocabulary.get(token, 0) > self._vocabulary.get("<|30.00|>", np.inf)
        if not self.multilingual:
            raise BatchlensError("This model takes no language token.", f"Leave out {name}.")
        if token not in self._generation.lang_to_id and not added:
            raise BatchlensError(
                f"Whisper has no language token {token}.",
                "Name the token that training used in its place, such as sw or fr.",
            )
        return token

    @property
    def shape(self) -> dict[str, int]:
        return {name: getattr(self._base.config, name) for name in _SHAPE}

    @property
    def size(self) -> int:
        return sum(weight.nbytes for weight in self._base.parameters())

    def prompt(self, features: Array) -> list[int]:
        """With no token given, the language is the one that this model detects."""
        start = [self._base.config.decoder_start_token_id]
        if self.token:
            start.append(self._vocabulary[self.token])
        elif self.multilingual:
            languages = list(self._generation.lang_to_id.values())
            start.append(languages[self.logits(features, start)[-1, languages].argmax()])
        task = ["<|transcribe|>", "<|notimestamps|>"] if self.multilingual else ["<|notimestamps|>"]
        return start + [self._vocabulary[token] for token in task]

    @torch.no_grad()
    def logits(self, features: Array, tokens: Sequence[int]) -> Array:
        output = self._peft(
            input_features=torch.tensor(features[None]), decoder_input_ids=torch.tensor([tokens])
        )
        return np.asarray(output.logits[0])

    def transcribe(self, features: Array, prompt: Sequence[int]) -> Decoded:
        """Uses the generic `generate`. Whisper's own would choose a prompt, and may retry."""
        output = transformers.GenerationMixin.generate(
            self._base,
            input_features=torch.tensor(features[None]),
            decoder_input_ids=torch.tensor([prompt]),
            return_dict_in_generate=True,
            output_logits=True,
        )
        return Decoded(
            output.sequences[0, len(prompt) :].tolist(), torch.cat(output.logits).numpy()
        )

    def merged(self) -> Any:
        """This changes the model in place."""
        # Merging into the head or the embedding must not change the other, which shares its matrix.
        head = self._base.proj_out
        head = head.get_base_layer() if hasattr(head, "get_base_layer") else head
        if isinstance(head, torch.nn.Linear):
            head.weight = torch.nn.Parameter(head.weight.clone())
        model = self._peft.merge_and_unload()
        model.set_attn_implementation("eager")
        return model

    def save_settings(self, folder: Path) -> None:
        generation = deepcopy(self._generation)
        if self.token:  # So that whoever loads the model gets the prompt that was measured.
            # transformers takes a bare code only for the languages that Whisper came with.
            is_built_in = self.token.strip("<|>") in TO_LANGUAGE_CODE.values()
            generation.language = self.token.strip("<|>") if is_built_in else self.token
            generation.lang_to_id[self.token] = self._vocabulary[self.token]
            generation.task = "transcribe"
            generation.forced_decoder_ids = None
        generation.to_json_file(folder / "generation_config.json")
        self._base.config.to_json_file(folder / "config.json", use_diff=False)
        self.processor.feature_extractor.save_pretrained(folder)
        self.processor.tokenizer.save_pretrained(folder)
        # transformers 4 cannot load the list that 5 writes here. Both know the older name.
        file = folder / "tokenizer_config.json"
        settings = json.loads(file.read_bytes())
        if isinstance(settings.get("extra_special_tokens"), list):
            settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
        file.write_text(json.dumps(settings, indent=2))
