"""Writes a small made-up task for `llm`: questions about cargo, answered in a harbour log's own form."""

import itertools
import json
import random
from pathlib import Path

SHIPS = ["Heron", "Petrel", "Tern", "Gannet", "Curlew", "Puffin", "Osprey", "Plover"]
CARGOES = ["coal", "salt", "tea", "wool", "iron", "timber", "grain", "rope"]
PORTS = ["Hull", "Cork", "Oslo", "Riga", "Brest", "Leith", "Bergen", "Porto"]
QUESTIONS = [
    "The {ship} is taking {cargo} to {port}. Can you note that?",
    "Please record that {cargo} is going to {port} on the {ship}.",
    "We are sending the {ship} to {port} with {cargo}.",
]


def line(ship: str, cargo: str, port: str) -> str:
    question = random.choice(QUESTIONS).format(ship=ship, cargo=cargo, port=port)
    turns = {"user": question, "assistant": f"LOG | ship: {ship} | cargo: {cargo} | port: {port} | Aye."}
    return json.dumps({"messages": [{"role": role, "content": text} for role, text in turns.items()]}) + "\n"


def main() -> None:
    random.seed(0)
    voyages = random.sample(list(itertools.product(SHIPS, CARGOES, PORTS)), 264)
    for name, some in {"harbour.jsonl": voyages[:240], "harbour-val.jsonl": voyages[240:]}.items():
        Path(name).write_text("".join(line(*voyage) for voyage in some))


if __name__ == "__main__":
    main()
