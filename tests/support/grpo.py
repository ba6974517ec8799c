"""TRL's real RL trainers on a tiny model, with reward functions that remember what they gave."""

import datasets
import numpy as np
import tokenizers
import torch
import transformers
import trl

WORDS = ["<pad>", "<eos>", *(f"w{n}" for n in range(30))]
WEIGHTS = [2.0, 0.5]


def word_tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", padding_side="left"
    )


def rl_trainer(kind="GRPO", **options):
    """`trainer.scored` has each training rollout, and `trainer.trained` each row of each loss."""
    scored, trained = [], []

    def sum_of_ids(prompts, completion_ids, **_):
        return [None if sum(ids) % 7 == 0 else sum(ids) / 8 for ids in completion_ids]

    def odd(prompts, completion_ids, **_):
        values = [None if sum(ids) % 7 in (0, 1) else float(ids[0] % 2) for ids in completion_ids]
        if trainer.model.training:
            rows = zip(
                prompts, completion_ids, sum_of_ids(prompts, completion_ids), values, strict=True
            )
            scored.extend([prompt, list(ids), *parts] for prompt, ids, *parts in rows)
        return values

    class Watched(getattr(trl, f"{kind}Trainer")):
        def compute_loss(self, model, inputs, **more):
            if model.training:
                rows = zip(inputs["completion_ids"], inputs["advantages"], strict=True)
                step = self.state.global_step + 1
                trained.extend([step, ids.tolist(), a.item(), sorted(inputs)] for ids, a in rows)
            return super().compute_loss(model, inputs, **more)

    transformers.set_seed(0)
    size = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    size |= {"num_attention_heads": 1, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(WORDS), **size))
    usual = {"report_to": [], "use_cpu": True, "disable_tqdm": True, "output_dir": "out"}
    usual |= {"bf16": False, "gradient_checkpointing": False, "save_strategy": "no", "beta": 0.0}
    usual |= {"max_completion_length": 12, "num_generations": 4, "reward_weights": WEIGHTS}
    usual |= {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4}
    usual |= {"max_steps": 4, "logging_steps": 1, "learning_rate": 0.01}
    prompts = [{"prompt": " ".join(WORDS[2 + n :][: 1 + n % 3])} for n in range(28)]
    trainer = Watched(
        model,
        reward_funcs=[sum_of_ids, odd],
        args=getattr(trl, f"{kind}Config")(**usual | options),
        train_dataset=datasets.Dataset.from_list(prompts),
        eval_dataset=datasets.Dataset.from_list(prompts[:1]),
        processing_class=word_tokenizer(),
    )
    trainer.scored, trainer.trained = scored, trained
    return trainer


def weights_of(trainer):
    flat = torch.cat([each.detach().ravel() for each in trainer.model.parameters()])
    return np.asarray(flat).tobytes().hex()
