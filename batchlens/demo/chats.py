"""Made-up conversations."""

from __future__ import annotations

from random import Random

Exchange = tuple[str, str]

_SYSTEM = (
    "You are a concise, helpful assistant.",
    "You are a patient tutor. Show your working.",
    "Answer in plain language, and say when you are unsure.",
)
_CITIES = (
    ("Portugal", "Lisbon", "on the Tagus estuary, built over a run of steep hills"),
    ("Japan", "Tokyo (東京)", "on a wide bay on the Pacific side of Honshu"),
    ("Kenya", "Nairobi", "high enough above the sea to stay mild all year"),
    ("Peru", "Lima", "on a desert coast where it hardly ever rains"),
    ("Canada", "Ottawa", "on the river that divides Ontario from Quebec"),
    ("Mali", "Bamako", "on both banks of the Niger"),
    ("Norway", "Oslo", "at the head of a long fjord"),
    ("Vietnam", "Hanoi", "in the delta of the Red River"),
)
_LANGUAGES = ("Japanese", "French", "Spanish")
_PHRASES = (
    ("Good morning", "おはようございます", "Bonjour", "Buenos días"),
    ("Thank you very much", "どうもありがとうございます", "Merci beaucoup", "Muchas gracias"),
    ("Where is the station?", "駅はどこですか？", "Où est la gare ?", "¿Dónde está la estación?"),
    ("See you tomorrow", "また明日", "À demain", "Hasta mañana"),
    ("I like coffee", "コーヒーが好きです", "J'aime le café", "Me gusta el café"),
)
_CODE = (
    ("reverses the words of a sentence", "flip", "text", '" ".join(reversed(text.split()))'),
    ("counts the vowels in a word", "vowels", "word", 'sum(c in "aeiou" for c in word.lower())'),
    ("drops duplicates but keeps the order", "unique", "items", "list(dict.fromkeys(items))"),
    ("flattens a list of lists", "flatten", "rows", "[cell for row in rows for cell in row]"),
    ("checks for a palindrome", "is_palindrome", "text", "text == text[::-1]"),
)
_TOPICS = (
    (
        "gradient clipping",
        "It rescales the gradient whenever its norm passes a limit, so one odd batch cannot "
        "throw the weights far off. The direction stays the same and only the length changes.",
    ),
    (
        "learning-rate warm-up",
        "The rate starts near zero and climbs over the first steps. That gives the optimizer "
        "time to gather reliable statistics before it takes large steps.",
    ),
    (
        "a hash table",
        "It turns each key into a number and uses that number to pick a slot in an array. "
        "A look-up goes straight to the slot, so its cost barely grows with the table.",
    ),
    (
        "why the sky is blue",
        "Air scatters short wavelengths far more than long ones, so blue light reaches you from "
        "every direction. At sunset the path is longer, and mostly red is left.",
    ),
    (
        "compound interest",
        "Each period's interest is added to the balance and then earns interest itself. "
        "At 7% a year, money doubles in about ten years.",
    ),
    (
        "how bread rises",
        "Yeast eats the sugars in the flour and gives off carbon dioxide. The gluten traps the "
        "gas in small bubbles, and baking sets them in place. 🍞",
    ),
)
_GOODS = ("notebook", "ticket", "cable", "plant", "mug", "lamp")


def _geography(random: Random) -> Exchange:
    country, city, place = random.choice(_CITIES)
    ask = random.choice(("What is the capital of {}?", "Which city is the capital of {}?"))
    return ask.format(country), f"The capital of {country} is {city}. It lies {place}."


def _translation(random: Random) -> Exchange:
    english, *others = random.choice(_PHRASES)
    language, text = random.choice(list(zip(_LANGUAGES, others, strict=True)))
    return f'Translate "{english}" into {language}.', f"In {language} you would say: {text}"


def _arithmetic(random: Random) -> Exchange:
    item, count, price = random.choice(_GOODS), random.randint(3, 40), random.randint(2, 60)
    paid = (count * price // 50 + 1) * 50
    return (
        f"I buy {count} {item}s at ${price} each and pay with ${paid}. What is my change?",
        f"1. The {item}s cost {count} × ${price} = ${count * price}.\n"
        f"2. ${paid} - ${count * price} = ${paid - count * price}.\n\n"
        f"Your change is ${paid - count * price}.",
    )


def _temperature(random: Random) -> Exchange:
    celsius = random.randint(-30, 240)
    return (
        f"Convert {celsius} °C to Fahrenheit.",
        f"Multiply by 1.8 and add 32: {celsius} °C is {celsius * 1.8 + 32:.1f} °F.",
    )


def _code(random: Random) -> Exchange:
    task, name, argument, body = random.choice(_CODE)
    return (
        f"Write a Python function that {task}.",
        f"```python\ndef {name}({argument}):\n    return {body}\n```\nIt runs in linear time.",
    )


def _explanation(random: Random) -> Exchange:
    topic, answer = random.choice(_TOPICS)
    ask = random.choice(("Explain {} briefly.", "Can you explain {}?", "Help me understand {}."))
    return ask.format(topic), answer


_KINDS = (_geography, _translation, _arithmetic, _temperature, _code, _explanation)


def conversation(random: Random) -> list[tuple[str, str]]:
    """Turns, each a speaker and a text."""
    turns = [("system", random.choice(_SYSTEM))] if random.random() < 0.6 else []
    for kind in random.sample(_KINDS, random.choice((2, 2, 3, 3, 4))):
        turns += zip(("user", "assistant"), kind(random), strict=True)
    return turns
