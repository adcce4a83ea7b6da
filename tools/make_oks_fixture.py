"""Writes made-up COCO labels and detections, with pycocotools' figures for them. Needs pycocotools."""

import copy
import json
import random
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

OUT = Path(__file__).parent.parent / "examples/hourglass/tests/program/fixtures/oks.json"
JOINTS = 17
# The last has more detections than are scored in a picture.
PEOPLE_IN_PICTURES = {100: 2, 9: 4, 31: 3, 10: 5, 7: 1, 55: 3, 8: 14}


def person(rng: random.Random, number: int, picture: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A label, and up to three detections near it. Boxes overlap, and scores tie."""
    left, top, side = rng.randrange(30), rng.randrange(30), rng.choice([36, 60, 90, 150, 220])
    points = [(left + rng.randrange(side), top + rng.randrange(side)) for _ in range(JOINTS)]
    is_crowd, is_unlabelled = number % 11 == 0, number % 7 == 0
    seen = [0 if is_crowd or is_unlabelled else rng.choice([0, 1, 2, 2]) for _ in points]
    shared = {"image_id": picture, "category_id": 1 if number % 5 else 2}
    label = shared | {
        "id": number,
        "iscrowd": int(is_crowd),
        "bbox": [left, top, side // 3, side // 3] if not any(seen) else [left, top, side, side],
        "area": side * side // 2,
        "num_keypoints": sum(map(bool, seen)),
        "keypoints": [value for (x, y), v in zip(points, seen, strict=True) for value in (x, y, v)],
    }
    detections = []
    for _ in range(3 if picture == 8 else rng.choice([1, 1, 2])):
        spread = side * rng.choice([0.01, 0.03, 0.05, 0.08, 0.2])
        found = [v for x, y in points for v in (round(rng.gauss(x, spread)), round(rng.gauss(y, spread)), 1)]
        detections.append(shared | {"keypoints": found, "score": rng.randrange(8) / 8})
    return label, detections


def main() -> None:
    rng = random.Random(0)
    pictures = [picture for picture, people in PEOPLE_IN_PICTURES.items() for _ in range(people)]
    people = [person(rng, number, picture) for number, picture in enumerate(pictures, 1)]
    results = [detection for _, detections in people for detection in detections]
    labels = {
        "info": {},
        "images": [{"id": picture, "file_name": f"{picture}.png"} for picture in PEOPLE_IN_PICTURES],
        "annotations": [label for label, _ in people],
        "categories": [{"id": 1}, {"id": 2}],
    }
    truth = COCO()
    truth.dataset = copy.deepcopy(labels)
    truth.createIndex()
    judge = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), "keypoints")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    figures = dict(zip(["AP", "AP50", "AP75", "APM", "APL", "AR"], map(float, judge.stats), strict=False))
    OUT.write_text(json.dumps(labels | {"results": results, "figures": figures}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
