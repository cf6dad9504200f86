"""Write the files in this folder again, with the libraries' own exporters. Nothing leaves the machine.

pip install deepeval opentelemetry-util-genai opentelemetry-exporter-otlp-json-file   # in a venv of its own
python -m tests.audit.exports.make
"""

import json
import os
import tempfile
import threading
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.facts import ALSO_GOOD, BRIDGE, GOOD, MARKET, QUESTION, SOURCES

HERE = Path(__file__).resolve().parent
FOLLOW_UP = "Who designed it?"
FILED = datetime(2024, 5, 1, 9, 30, tzinfo=UTC)


def deepeval():
    from deepeval.dataset import EvaluationDataset
    from deepeval.test_case import ConversationalTestCase, LLMTestCase, ToolCall, Turn
    from deepeval.test_case.api import create_api_test_case
    from deepeval.test_case.llm_test_case import RetrievedContextData
    from deepeval.test_run import TestRun

    call = ToolCall(name="search", input_parameters={"query": "Karvel"}, output=BRIDGE)
    named = RetrievedContextData(source="bridge.txt", context=BRIDGE)
    found = [{"retrieval_context": given} for given in (SOURCES, [], None, [named])] + [{"tools_called": [call]}]
    cases = [LLMTestCase(input=QUESTION, actual_output=GOOD, context=[GOOD], **fields) for fields in found]
    turns = [
        Turn(role="user", content=QUESTION),
        Turn(role="assistant", content=GOOD, retrieval_context=[BRIDGE]),
        Turn(role="user", content=FOLLOW_UP),
        Turn(role="assistant", content=ALSO_GOOD, retrieval_context=[MARKET]),
    ]
    chat = ConversationalTestCase(scenario="A visitor asks.", turns=turns, context=[ALSO_GOOD])
    for name, own in (("deepeval", cases), ("deepeval-turns", [chat])):
        dataset, run = EvaluationDataset(), TestRun()
        for number, case in enumerate(own):
            dataset.add_test_case(case)
            run.add_test_case(create_api_test_case(case, index=number))
        for kind in ("json", "csv", "jsonl"):
            dataset.save_as(kind, str(HERE), name, include_test_cases=True)
        with (HERE / f"{name}-run.json").open("w") as file:
            run.save(file)


def apps():
    """A chain that returns its model's message and its documents, and an agent on its second turn."""
    from langchain.agents import create_agent
    from langchain_core.documents import Document
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.runnables import RunnablePassthrough
    from langchain_core.tools import tool

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    @tool(response_format="content_and_artifact")
    def search(query: str):
        """Search the archive."""
        return MARKET, [Document(MARKET, metadata={"title": "Market", "filed": FILED})]

    def call(name, key):
        return AIMessage("", tool_calls=[{"name": name, "args": {"query": "Karvel"}, "id": key}])

    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
    model = Model(messages=iter(lambda: AIMessage(GOOD, usage_metadata=usage), None))
    documents = [Document(text, metadata={"filed": FILED}) for text in SOURCES]
    chain = RunnablePassthrough.assign(context=lambda _: documents).assign(answer=(lambda x: x["question"]) | model)
    final = AIMessage([{"type": "reasoning", "reasoning": "Look back."}, {"type": "text", "text": ALSO_GOOD}])
    agent = create_agent(Model(messages=iter([call("search", "2"), final] * 2)), [search])
    result = {"role": "tool", "content": BRIDGE, "tool_call_id": "1"}
    chat = [("user", QUESTION), call("lookup", "1"), result, ("ai", GOOD), ("user", FOLLOW_UP)]
    return (chain, {"question": QUESTION}), (agent, {"messages": chat})


def langsmith():
    from langchain_core.tracers import LangChainTracer
    from langsmith import Client, evaluate, schemas

    runs = {}

    class Api(BaseHTTPRequestHandler):
        """Keeps each run as the client sends it."""

        def do_GET(self):
            if sent := json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}"):
                runs.setdefault(sent["id"], {}).update({key: value for key, value in sent.items() if value})
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

        do_POST = do_PATCH = do_GET

    server = HTTPServer(("127.0.0.1", 0), Api)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = Client(f"http://127.0.0.1:{server.server_port}", api_key="none", auto_batch_tracing=False)
    for name, (app, given) in zip(("chain", "agent"), apps(), strict=True):
        runs.clear()
        app.invoke(given, {"callbacks": [LangChainTracer(client=client)]})
        kept = [run for run in runs.values() if "parent_run_id" not in run]
        kept += [run for run in runs.values() if run["run_type"] == "llm" and name == "agent"][-1:]
        lines = (json.dumps({key: run[key] for key in ("id", "name", "run_type", "inputs", "outputs")}) for run in kept)
        (HERE / f"langsmith-{name}.jsonl").write_text("\n".join(lines) + "\n")
        example = schemas.Example(id=uuid.uuid4(), dataset_id=uuid.uuid4(), inputs=given, created_at=FILED)
        results = evaluate(app, [example], client=client, upload_results=False)
        results.to_pandas().to_csv(HERE / f"langsmith-{name}.csv")


def opentelemetry():
    from opentelemetry.exporter.otlp.json.file._log_exporter import FileLogExporter
    from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    from opentelemetry.util.genai import types
    from opentelemetry.util.genai.handler import TelemetryHandler

    def said(role, text):
        return types.InputMessage(role, [types.TextPart(text)])

    def call(key, name):
        return types.InputMessage("assistant", [types.ToolCallRequestPart({"query": "Karvel"}, name, key)])

    def result(key, text):
        return types.InputMessage("tool", [types.ToolCallResponsePart(text, key)])

    chat = [said("user", QUESTION), call("1", "lookup"), result("1", BRIDGE), said("assistant", GOOD)]
    chat += [said("user", FOLLOW_UP), call("2", "search"), result("2", MARKET), said("assistant", ALSO_GOOD)]
    spans, events = TracerProvider(), LoggerProvider()
    with (
        (HERE / "otel-console.json").open("w") as console,
        (HERE / "otel-spans.jsonl").open("w") as span_file,
        (HERE / "otel-events.jsonl").open("w") as event_file,
    ):
        for exporter in (ConsoleSpanExporter(out=console), FileSpanExporter(stream=span_file)):
            spans.add_span_processor(BatchSpanProcessor(exporter))
        events.add_log_record_processor(SimpleLogRecordProcessor(FileLogExporter(stream=event_file)))
        handler = TelemetryHandler(tracer_provider=spans, logger_provider=events)
        for at in (1, 3, 5, 7):
            with handler.inference("openai", request_model="a-model") as inference:
                inference.input_messages = chat[:at]
                inference.output_messages = [types.OutputMessage("assistant", chat[at].parts, "stop")]
            if at == 1:
                with handler.tool("lookup"):
                    pass
        spans.shutdown()
        events.shutdown()


if __name__ == "__main__":
    os.environ.update(
        DEEPEVAL_TELEMETRY_OPT_OUT="1",
        DEEPEVAL_DISABLE_DOTENV="1",
        LANGSMITH_TRACING="false",
        LANGSMITH_ENDPOINT="http://127.0.0.1:1",
        OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_AND_EVENT",
    )
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # DeepEval leaves files where it runs
        for export in (opentelemetry, langsmith, deepeval):
            export()
