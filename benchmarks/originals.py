"""Convert a public data set's own files to the benchmarks' format: python -m benchmarks.originals DATA NAME FILE...

| NAME | FILE, from the data set's authors |
| hotpotqa | hotpot_dev_distractor_v1.json |
| musique | musique_ans_v1.0_dev.jsonl |
| squad2, tydiqa_en, xquad_zh, ... | dev-v2.0.json, tydiqa-goldp-v1.1-dev.json, xquad.zh.json, ... |
| ragtruth_qa, ragtruth_qa_train, ragtruth_summary, ragtruth_data2txt | response.jsonl, then source_info.jsonl |
| summedits | summedits_news.json, and the other domains' files |
"""

import argparse
import hashlib
import json
import random
import re
from pathlib import Path

SETS = [
    *(f"ragtruth_{task}" for task in ("qa", "qa_train", "summary", "data2txt")),
    *(f"xquad_{language}" for language in ("ar", "de", "hi", "ru", "th", "zh")),
    *("hotpotqa", "musique", "squad2", "summedits", "tydiqa_en"),
]


def _lines(path: Path) -> list[dict]:
    with open(path, encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def _row(row_id, question: str, sources: list[tuple[str, str]], answer: str, evidence=(), **labels) -> dict:
    return {
        "id": row_id,
        "group": hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:10],
        "question": question,
        "sources": [{"title": title, "text": text} for title, text in sources],
        "answer": answer,
        "evidence": [dict(zip(("source", "start", "end"), span, strict=True)) for span in evidence],
        **{"supported": True, "unsupported_spans": [], **labels},
    }


def hotpotqa(_: str, path: Path):
    for item in json.loads(path.read_bytes()):
        evidence = [
            (source, len("".join(sentences[:n])), len("".join(sentences[: n + 1])))
            for source, (title, sentences) in enumerate(item["context"])
            for n in range(len(sentences))
            if [title, n] in item["supporting_facts"]
        ]
        sources = [(title, "".join(sentences)) for title, sentences in item["context"]]
        yield _row(item["_id"], item["question"], sources, item["answer"], evidence)


def musique(_: str, path: Path):
    for item in _lines(path):
        sources = [(paragraph["title"], paragraph["paragraph_text"]) for paragraph in item["paragraphs"]]
        evidence = [(n, 0, len(sources[n][1])) for n, p in enumerate(item["paragraphs"]) if p["is_supporting"]]
        yield _row(item["id"], item["question"], sources, item["answer"], evidence)


def squad_like(name: str, path: Path):
    for article in json.loads(path.read_bytes())["data"]:
        for paragraph in article["paragraphs"]:
            sources = [(article["title"].replace("_", " "), paragraph["context"])]
            for item in paragraph["qas"]:
                answers, supported = item["answers"] or item.get("plausible_answers"), bool(item["answers"])
                if answers and (name != "tydiqa_en" or item["id"].startswith("english")):
                    text, start = answers[0]["text"], answers[0]["answer_start"]
                    evidence = [(0, start, start + len(text))] if supported else []
                    yield _row(item["id"], item["question"], sources, text, evidence, supported=supported)


def ragtruth(name: str, responses: Path, source_info: Path):
    task, split = name.split("_")[1], "train" if name.endswith("_train") else "test"
    given = {
        item["source_id"]: item["source_info"] for item in _lines(source_info) if item["task_type"].lower() == task
    }
    for item in _lines(responses):
        if (info := given.get(item["source_id"])) is None or (item["quality"], item["split"]) != ("good", split):
            continue
        if task == "qa":
            parts = re.split(r"(?:^|\n\n)(passage \d+):", info["passages"])[1:]
            question, sources = info["question"], list(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))
        else:
            question, sources = "", [("", info if isinstance(info, str) else json.dumps(info, ensure_ascii=False))]
        spans = [{"start": label["start"], "end": label["end"]} for label in item["labels"]]
        yield _row(item["id"], question, sources, item["response"], supported=not spans, unsupported_spans=spans)


def summedits(_: str, *paths: Path):
    for path in paths:
        for item in json.loads(path.read_bytes()):
            yield _row(item["id"], "", [("", item["doc"])], item["summary"], supported=item["label"] == 1)


def convert(folder: Path, name: str, *files: Path) -> None:
    readers = {"ragtruth": ragtruth, "hotpotqa": hotpotqa, "musique": musique, "summedits": summedits}
    rows = list(readers.get(name.split("_")[0], squad_like)(name, *files))
    random.Random(0).shuffle(rows)  # so that the first n are a fair sample
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{name}.jsonl", "x", encoding="utf-8") as output:
        output.writelines(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=SETS)
    parser.add_argument("files", nargs="+", type=Path)
    options = parser.parse_args()
    convert(options.data, options.name, *options.files)
