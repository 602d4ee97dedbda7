"""The looping and the paging agent under a pool, greenlets, a task queue or an async server."""

import json
import multiprocessing
import sys
import threading
from pathlib import Path

from openai import OpenAI

from tests.support import agents

NAMES = ["fetch_order", "list_rows"]


def work(name):
    with OpenAI() as client:
        return agents.outcome(agents.run_agent, client, getattr(agents, name))


def under_multiprocessing():
    with OpenAI() as client:  # So that the parent has threads and sockets of ours to inherit.
        agents.run_agent(client, agents.list_rows, max_turns=1)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(work, NAMES, chunksize=1)


def under_celery():
    import celery

    folder = Path(sys.argv[2])
    app = celery.Celery(broker="filesystem://", backend=f"file://{folder}")
    queue = dict.fromkeys(["data_folder_in", "data_folder_out"], str(folder / "queue"))
    app.conf.broker_transport_options = queue | {"control_folder": str(folder / "control")}
    (folder / "queue").mkdir()
    task = app.task(name="work")(work)
    results = [task.delay(name) for name in NAMES]
    options = [
        "worker",
        "--pool=prefork",
        "--concurrency=2",
        "--without-mingle",
        "--without-gossip",
    ]
    worker = multiprocessing.get_context("fork").Process(target=app.worker_main, args=(options,))
    worker.start()
    try:
        return [result.get(timeout=120, interval=0.1) for result in results]
    finally:
        worker.terminate()
        worker.join()


def under_gevent():
    from gevent.pool import Pool

    return Pool(2).map(work, NAMES)


def under_uvicorn():
    import socket
    from concurrent.futures import ThreadPoolExecutor

    import httpx
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    route = Route("/{name}", lambda request: JSONResponse(work(request.path_params["name"])))
    server = uvicorn.Server(uvicorn.Config(Starlette(routes=[route]), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return list(pool.map(lambda name: httpx.get(f"{url}/{name}", timeout=120).json(), NAMES))


if __name__ == "__main__":
    looping, paging = globals()[f"under_{sys.argv[1]}"]()
    print(json.dumps({"looping": looping, "paging": paging}))
