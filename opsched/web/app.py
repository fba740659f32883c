"""The server's routes. None of them imports a model or searches: a worker process does."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from opsched import vdevice, workloads
from opsched.errors import Error
from opsched.tune.search.methods import ALGORITHMS
from opsched.tune.search.objectives import OBJECTIVES, PRESETS, has_energy_model
from opsched.viz.pages import render
from opsched.web import work
from opsched.web.guard import Guard
from opsched.web.jobs import BusyError, Job, Jobs
from opsched.web.orders import read_order


def make_app(token: str, most_bytes: int) -> FastAPI:
    """`most_bytes` bounds one upload."""
    jobs, page = Jobs(), _page(token, most_bytes)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            jobs.close()

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.add_middleware(Guard, token=token)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    def found(id: str) -> Job:
        if (job := jobs.find(id)) is None:
            raise HTTPException(404, "there is no such job; only the latest are kept")
        return job

    @app.exception_handler(Error)
    def refuse(_: Request, error: Error) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 429 if isinstance(error, BusyError) else 400)

    @app.get("/")
    def index() -> HTMLResponse:
        return HTMLResponse(page)

    @app.post("/api/jobs", status_code=202)
    async def submit(request: Request) -> dict[str, Any]:
        order = await run_in_threadpool(read_order, request.query_params)
        job = await run_in_threadpool(jobs.add, order)
        try:
            if order.source != "workload":
                await _receive(request, job.folder / work.UPLOAD, most_bytes)
        except BaseException:
            jobs.discard(job)
            raise
        await run_in_threadpool(jobs.start, job)
        return job.facts()

    @app.get("/api/jobs")
    def every_job() -> list[dict[str, Any]]:
        return [job.facts() for job in jobs.listed()]

    @app.get("/api/jobs/{id}")
    def one_job(id: str) -> dict[str, Any]:
        return found(id).facts()

    @app.post("/api/jobs/{id}/cancel")
    def cancel(id: str) -> dict[str, Any]:
        jobs.cancel(job := found(id))
        return job.facts()

    @app.get("/api/jobs/{id}/{name}")
    def download(id: str, name: str) -> FileResponse:
        if name not in work.FILES or not (path := found(id).folder / name).exists():
            raise HTTPException(404, "the job has no such file")
        return FileResponse(path, filename=name)

    return app


async def _receive(request: Request, path: Path, most_bytes: int) -> None:
    """It stops at the first byte too many, whatever length the request declared."""
    too_large = HTTPException(413, _too_large(most_bytes))
    declared, size = request.headers.get("content-length", ""), 0
    if declared.isdecimal() and int(declared) > most_bytes:
        raise too_large
    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                if (size := size + len(chunk)) > most_bytes:
                    raise too_large
                await run_in_threadpool(file.write, chunk)
    except ClientDisconnect:
        raise Error("the upload was cut short") from None
    except OSError as error:
        raise Error(f"cannot keep the upload: {error.strerror}") from None
    if not size:
        raise Error("the model is empty")


def _too_large(most_bytes: int) -> str:
    return (
        f"the model is larger than the limit of {most_bytes / 2**20:g} MiB\n"
        "  try: opsched serve --max-upload, or `opsched optimize` in a shell"
    )


def _page(token: str, most_bytes: int) -> str:
    sizes = {name: workloads.sizes(name).items() for name in workloads.names()}
    return render(
        "serve.html.j2",
        title="Optimize a model",
        token=token,
        most_bytes=most_bytes,
        too_large=_too_large(most_bytes),
        targets=_targets(),
        workloads={name: (workloads.describe(name), own) for name, own in sizes.items()},
        objectives=OBJECTIVES,
        presets=PRESETS,
        algorithms=ALGORITHMS,
    )


def _targets() -> dict[str, bool]:
    """Whether each has an energy model. A plug-in that is broken says so when it is chosen."""
    targets = dict.fromkeys(vdevice.names(), True)
    for name in targets:
        with suppress(Error):
            targets[name] = has_energy_model(vdevice.get(name))
    return targets
