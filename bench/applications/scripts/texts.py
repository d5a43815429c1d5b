"""Real prose, from the part of Python's language reference that ships with it."""

import random
import re
from pydoc_data.topics import topics

PROSE = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types")).split())
SENTENCES = re.findall(r"(?<=\. )[A-Z][A-Za-z ,;-]{20,}\.", PROSE)


def get_passages(count: int, fewest_words: int, most_words: int) -> list[str]:
    """Most are short, as in a real collection: the logarithm of the length is uniform."""
    words, chance = PROSE.split(), random.Random(count * most_words)
    passages = []
    for _ in range(count):
        length = round(fewest_words * (most_words / fewest_words) ** chance.random())
        start = chance.randrange(len(words) - length)
        passages.append(" ".join(words[start : start + length]))
    return passages


def get_batches() -> list[list[str]]:
    """What a search engine embeds: single queries, and batches of titles and of documents."""
    queries = [[query] for query in get_passages(12, 1, 20)]
    sizes = [(32, 2, 16), (5, 10, 60), (16, 20, 120), (2, 200, 350)]
    return queries + [get_passages(*size) for size in sizes]


def get_searches() -> list[tuple[str, list[str]]]:
    """Queries, each with the documents to rank for it."""
    queries = get_passages(3, 3, 12)
    return [
        (query, get_passages(count, 10, 100))
        for query, count in zip(queries, (8, 1, 15), strict=True)
    ]
