"""Share one scorer among many app processes: serve run examples.ray_serve:app

POST {"question": ..., "answer": ..., "sources": [...]} to it, and show the reply's "text". If the request fails,
show your refusal, never the draft. It has no authentication, so keep it on a private network.
"""

from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from rag_attrib import Guard, read_request


@serve.deployment(max_ongoing_requests=8, ray_actor_options={"num_cpus": 1})
class Grounding:
    def __init__(self) -> None:
        self.guard = Guard(deadline=60)
        self.guard.warm_up()

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            row = read_request(await request.json())
        except ValueError as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        verdict = await self.guard.acheck(**row.arguments())
        return JSONResponse(verdict.redacted().to_dict())


app = Grounding.bind()
