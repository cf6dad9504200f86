import bz2
import csv
import gzip
import io
import json
import pickle
import tracemalloc
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from langchain_core.documents import Document
from langchain_core.load import dumpd
from llama_index.core.schema import NodeRelationship, NodeWithScore, RelatedNodeInfo, TextNode

from rag_attrib import read_request
from rag_attrib.audit.reading import read_rows
from rag_attrib.audit.rows import Layout
from rag_attrib.errors import InputError

CLEAN = [
    ("a", "When does the café open?", 'At 8, "sharp".', ["The café opens at 8.", "It's shut on Mondays; sorry."], True),
    ("b", "What is a crêpe?", "A pancake.\nIt costs €4.", ["A crêpe is a pancake,\nand costs €4."], False),
    ("c", "Who runs it?", "Müller does.", ["Müller runs it.", "NaN means no number."], None),
]
OURS = "id", "question", "answer", "sources", "supported"
RAGAS = "id", "user_input", "response", "retrieved_contexts", "supported"
DEEPEVAL = "id", "input", "actual_output", "retrieval_context", "supported"
DATED = {"at": datetime(2024, 5, 1, tzinfo=UTC), "on": date(2024, 5, 1), "price": Decimal(4), "rank": np.nan}
DATED |= {"seen": pd.Timestamp(0, tz="UTC"), "tags": {"a"}, "client": object()}


def node(text):
    origin = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id="file")}
    return NodeWithScore(node=TextNode(text=text, metadata=DATED, relationships=origin), score=-0.5)


def named(names=OURS, sources=list):
    return [dict(zip(names, (*row[:3], sources(row[3]), row[4]), strict=True)) for row in CLEAN]


def shaped(shape):
    return [{"id": id, "supported": label, **shape(*request)} for id, *request, label in CLEAN]


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, **options):
    return pd.DataFrame(rows).to_csv(**{"index": False, **options})


def parquet(rows):
    return pd.DataFrame(rows).to_parquet()


def workbook():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    return content.getvalue()


def langsmith_run(question, answer, sources):
    context = [Document(text).model_dump() for text in sources]
    return {"inputs": {"input": question}, "outputs": {"input": question, "context": context, "answer": answer}}


def langfuse_trace(question, answer, sources):
    return {"input": {"args": [question], "kwargs": {}}, "output": answer, "metadata": {"retrievedContexts": sources}}


def chat(question, answer, sources):
    said = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    return {"input": said, "output": {"role": "assistant", "content": answer}, "metadata": {"context": sources}}


def as_json_cells(rows, times=1):
    rows = [{k: v if k in OURS else json.dumps(v) for k, v in row.items()} for row in rows]
    return rows if times == 1 else as_json_cells(rows, times - 1)


CSV, JSONL = table(named()), lines(named())
SAVED = {
    "json lines": JSONL,
    "json lines with a bom, crlf and blank lines": "\ufeff\r\n" + JSONL.replace("\n", "\r\n \r\n"),
    "json lines in utf-16": JSONL.encode("utf-16"),
    "array": json.dumps(named()),
    "indented array with a bom": "\ufeff " + json.dumps(named(), indent=2),
    "array with NaN": json.dumps(named()).replace("null", "NaN"),
    "array with infinite scores": json.dumps([{"low": -np.inf, "high": np.inf, "step": -1, **row} for row in named()]),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in named()),
    "csv": CSV,
    "csv with pandas' index": table(named(), index=True),
    "csv with labels as floats": table(
        [{**row, "supported": float(row["supported"] or 0)} for row in named()[:2]] + named()[2:], na_rep="NaN"
    ),
    "csv with yes and no": CSV.replace("True", "Yes").replace("False", " no"),
    "tsv": table(named(), sep="\t"),
    "excel's csv utf-8": table(named(), lineterminator="\r\n").encode("utf-8-sig"),
    "excel's unicode text": table(named(), sep="\t", lineterminator="\r\n").encode("utf-16"),
    "semicolons": "sep=;\n" + table(named(), sep=";", quoting=csv.QUOTE_ALL),
    "header case": table(named(("ID", "Question ", "ANSWER", "Retrieved Contexts", "Supported"))),
    "a title and empty rows": "Answers, and their sources,,,\n,,,,\n\n"
    + CSV.replace("\nb,", "\n,,,,\n\nb,")
    + ",,,,\n",
    "two files joined": "\ufeff" + table(named()[:1]) + "\ufeff" + table(named()[1:]),
    "sources as json": table(named(sources=json.dumps)),
    "sources as numpy prints them": table(named(sources=np.array)),
    "sources as printed documents": table(named(sources=lambda texts: [Document(text) for text in texts])),
    "sources as dumped documents": lines(named(sources=lambda texts: [dumpd(Document(text)) for text in texts])),
    "sources from javascript": lines(named(sources=lambda texts: [{"pageContent": text} for text in texts])),
    "sources as nodes": lines(named(sources=lambda texts: [{"node": {"text": t}, "score": 1} for t in texts])),
    "gzipped csv": gzip.compress(CSV.encode()),
    "gzipped json lines": gzip.compress(JSONL.encode()),
    "parquet": parquet(named()),
    "ragas": lines(named(RAGAS)),
    "ragas csv": table(named(RAGAS)),
    "sources as the str of documents": lines(
        named(sources=lambda texts: [str(Document(t, metadata=DATED)) for t in texts])
    ),
    "sources with dates, printed": table(named(sources=lambda texts: [Document(t, metadata=DATED) for t in texts])),
    "sources as printed nodes": table(named(sources=lambda texts: [node(text) for text in texts])),
    "a printed metadata cell with dates": table(
        shaped(lambda *row: {**langfuse_trace(*row), "metadata": {**DATED, "context": row[2]}})
    ),
    "parquet with dates": parquet(
        named(sources=lambda texts: [{"text": t, "metadata": {"at": DATED["at"]}} for t in texts])
    ),
    "columns that only sound like a chat": lines(
        [{**row, "turns": 3, "conversation": "c"} for row in named((*OURS[:3], "context", "supported"))]
    ),
    "deepeval csv": table(named(DEEPEVAL, "|".join)),
    "langsmith runs": lines(shaped(langsmith_run)),
    "langsmith parquet": parquet(as_json_cells(shaped(langsmith_run))),
    "langsmith data frame": table(named(("id", "inputs.question", "outputs.answer", "outputs.context", "supported"))),
    "langsmith csv": table(named(("id", "input_question", "output_answer", "output_documents", "supported"))),
    "langfuse api": json.dumps({"data": shaped(langfuse_trace), "meta": {"page": 1}}, indent=2),
    "langfuse csv": table(as_json_cells(shaped(langfuse_trace))),
    "langfuse csv, encoded twice": table(as_json_cells(shaped(langfuse_trace), 2)),
    "langfuse chat": lines(as_json_cells(shaped(chat))),
}


@pytest.fixture
def read(tmp_path):
    def run(content, **layout):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(str(tmp_path / "log"), Layout(**layout)))

    return run


def values(rows):
    return [r.error or (r.id, *r.request[:2], [s.text for s in r.request.sources], r.request.supported) for r in rows]


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, way):
    assert values(read(SAVED[way])) == CLEAN


def test_a_code_page_is_guessed_aloud_or_given(read, caplog):
    said = "Мост через реку открыли в тридцать втором году, и с тех пор по нему каждый день ходят поезда."
    assert read(f"answer;sources\r\n{said};{said}\r\n".encode("cp1251"))[0].request.answer == said
    assert "read as cp1251" in caplog.text
    assert values(read(CSV.encode("cp1252"), encoding="cp1252")) == CLEAN


def test_valid_utf_8_is_never_taken_for_a_code_page(read):
    assert read(CSV.replace("Who runs it?", "敢盯故踞" * 40))[2].request.question == "敢盯故踞" * 40


@pytest.mark.parametrize("save", [lines, parquet, lambda rows: table(as_json_cells(rows))])
def test_any_other_place_can_be_mapped(read, save):
    rows = shaped(lambda q, a, s: {"Frage": q, "run": {"out.put": [{"text": a}]}, "hits": [{"chunk": t} for t in s]})
    fields = {"question": "frage", "answer": "run.out.put.-1.text", "sources": "hits.chunk"}
    saved = save([{**row, "Frage": row["Frage"]} for row in rows])
    found = values(read(saved, fields=fields))
    assert [(row[0], *row[2:]) for row in found] == [(row[0], *row[2:]) for row in CLEAN] and "runs it" in found[2][1]
    assert "--field answer=NAME" in read(saved)[0].error and "'hits'" in read(saved)[0].error
    assert "no 'run.txt'" in read(saved, fields={**fields, "answer": "run.txt"})[0].error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (workbook(), "Excel .* Save the sheet as CSV"),
        (bz2.compress(CSV.encode()), "bzip2.* bunzip2"),
        (pickle.dumps(named()), "pickle"),
        (gzip.compress(CSV.encode())[:-20], "gzip file is cut off"),
        (parquet(named())[:-20], "Parquet file is cut off"),
        (b"data" + bytes(200), "not text"),
        (CSV.partition("\n")[2], "header that names the answer"),
        ("Frage;Antwort\nWann?;Heute.", "--field answer=NAME.* 'Antwort'"),
        ("answer,sources,Answer\n", "Two columns are called 'answer'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_bad_row_of_a_table_is_named_by_line_and_costs_no_other(read):
    rows = read('Title\nanswer,sources\n"Two\nlines.",A\nOne, two,B\n"Odd" one,C\nShort\nFine.,D\n')
    assert [(row.line, bool(row.error)) for row in rows] == [(3, False), (5, True), (6, True), (7, True), (8, False)]
    assert "3 cells" in rows[1].error and "quotation marks" in rows[2].error and "no 'sources'" in rows[3].error


def test_a_table_saved_by_columns_is_named(read):
    assert "orient='records'" in read(pd.DataFrame(named()).to_json())[0].error


TABLE = "| Day | Hours |\n|---|---|\n| Monday | 8 |"


@pytest.mark.parametrize(
    ("answer", "sources"),
    [("answer", "A.|B."), ("actual_output", f"A.|{TABLE}"), ("actual_output", "Home | Shop"), ("answer", "['A.', 'B")],
)
def test_ambiguous_sources_are_named_and_an_option_decides(read, answer, sources):
    content = lines([{answer: "A.", "retrieval_context": sources}])
    assert "--source-separator" in read(content)[0].error
    assert values(read(content, separator=""))[0][3] == [sources]
    assert values(read(content, separator="|"))[0][3][0] == sources.partition("|")[0]


@pytest.mark.parametrize(
    "text", [TABLE, "[1] It opened in 1932.", '"Open," it says.', "(See below.)", "[Note]", "[<b a>]", '{"open": 8}']
)
def test_one_source_stays_one(text):
    assert [source.text for source in read_request({"answer": "A.", "context": text}).sources] == [text]


def test_a_question_in_json_stays_and_documents_go_before_their_names():
    assert read_request({"input": '{"day": 1}', "actual_output": "A.", "context": []}).question == '{"day": 1}'
    outputs = {"answer": "A.", "sources": "a.txt", "source_documents": [{"page_content": "Text."}]}
    assert read_request({"outputs": outputs}).sources[0].text == "Text."


@pytest.mark.parametrize("row", [{"answer": None}, {"answer": np.nan}, {"outputs": None}, {"output": '{"answer": ""}'}])
def test_a_failed_run_is_an_empty_answer(row):
    assert read_request(row).answer == ""


@pytest.mark.parametrize("save", [lines, json.dumps, table, parquet, lambda rows: gzip.compress(lines(rows).encode())])
def test_ten_times_the_rows_take_the_same_memory(tmp_path, save):
    def peak(count):
        content = save([{"id": n, "answer": "NaN", "sources": [f"{n} is no NaN. " * 800]} for n in range(count)])
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        tracemalloc.start()
        try:
            read = sum(row.request.sources[0].text.count("NaN") for row in read_rows(str(tmp_path / "log"), Layout()))
            assert read == 800 * count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) < 1.5 * peak(100)
