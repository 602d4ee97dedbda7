# From the project's root:  docker build -f deploy/Dockerfile -t loopfuse:0.1.0 .
FROM python:3.14-slim AS build
COPY . /src
RUN python -m venv /opt/loopfuse \
 && /opt/loopfuse/bin/pip install --no-cache-dir --constraint /src/requirements.lock "/src[postgres]"

FROM python:3.14-slim
COPY --from=build /opt/loopfuse /opt/loopfuse
RUN useradd --uid 10001 --user-group --home-dir /var/lib/loopfuse --create-home loopfuse
# The SQLite store goes under XDG_STATE_HOME.
ENV PATH=/opt/loopfuse/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    XDG_STATE_HOME=/var/lib/loopfuse
USER 10001:10001
VOLUME /var/lib/loopfuse
EXPOSE 4317 4319
HEALTHCHECK --interval=10s --timeout=3s --start-period=20s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4319/healthz')"]
ENTRYPOINT ["loopfuse"]
CMD ["serve", "--listen", "0.0.0.0:4317", "--http", "0.0.0.0:4319"]
