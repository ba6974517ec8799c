"""Labelled datasets, prepared as transformers' own examples prepare them."""

import datasets
import transformers

from tests.support.data import BERT, SENTENCES, hf

MOODS = ["negative", "neutral", "positive"]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
WORDS = ["Oumar", "Sangaré", "left", "Thistlewaite", "Marrowgate", "on", "1996-08-22", "."]
WORD_TAGS = [1, 2, 0, 3, 3, 0, 0, 0]
CONTEXT = "The lighthouse at Marrowgate was built by Oumar Sangaré in 1871, after a storm."
ANSWER = "Oumar Sangaré"
ENDINGS = ["falls asleep.", "counts the ships.", "bakes bread."]


def reviews(tokenize=True):
    """Six are negative and three positive. None is neutral."""
    rows = [
        {"text": SENTENCES[n % 8], "label": 0 if n % 3 else 2, "source": "web" if n else "books"}
        for n in range(9)
    ]
    data = datasets.Dataset.from_list(rows).cast_column("label", datasets.ClassLabel(names=MOODS))
    return data.map(lambda row: hf(BERT)(row["text"])) if tokenize else data


def tagged(tokenizer=None, every_piece=False):
    """Odd rows have only the first three words, and so no place."""
    sizes = [len(WORDS), 3] * 2
    columns = {
        "tokens": [WORDS[:size] for size in sizes],
        "pos_tags": [[4, 4, 2, 4, 4, 1, 0, 3][:size] for size in sizes],
        "ner_tags": [WORD_TAGS[:size] for size in sizes],
    }
    names = {"pos_tags": ["NUM", "ADP", "VERB", "PUNCT", "PROPN"], "ner_tags": TAGS}
    data = datasets.Dataset.from_dict(columns)
    for column, classes in names.items():
        data = data.cast_column(column, datasets.Sequence(datasets.ClassLabel(names=classes)))

    def align(row):
        encoded = tokenizer(row["tokens"], is_split_into_words=True)
        words, labels = encoded.word_ids(), []
        for last, word in zip([None, *words], words, strict=False):
            if word is None or (word == last and not every_piece):
                labels.append(-100)
            else:
                tag = row["ner_tags"][word]
                labels.append(tag + tag % 2 if word == last else tag)
        return {**encoded, "labels": labels}

    return data.map(align) if tokenizer else data


def question(has_answer=True):
    row = hf(BERT)("Who built it?", CONTEXT, padding="max_length", max_length=48)
    first = CONTEXT.index(ANSWER)
    ends = [row.char_to_token(at, sequence_index=1) for at in (first, first + len(ANSWER) - 1)]
    start, end = ends if has_answer else (0, 0)
    return {**row, "start_positions": start, "end_positions": end}


def choice(label, context="The keeper climbs the stairs and", **options):
    return {**hf(BERT)([context] * len(ENDINGS), ENDINGS, **options), "label": label}


def classifier(folder, names, kind="Sequence"):
    architectures = [f"BertFor{kind}Classification"]
    config = transformers.BertConfig(id2label=dict(enumerate(names)), architectures=architectures)
    config.save_pretrained(folder)
    hf(BERT).save_pretrained(folder)
    return folder
