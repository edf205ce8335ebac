# From the project's root: docker build -f deploy/Dockerfile -t driftrounds:0.3.0 .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir 'uv>=0.9'
WORKDIR /source
COPY pyproject.toml uv.lock README.md ./
COPY detectors detectors
COPY monitor monitor
ENV UV_PROJECT_ENVIRONMENT=/opt/driftrounds
RUN uv sync --locked --no-dev --no-editable --extra postgres --extra onnx --extra delta --extra mlflow

FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group driftrounds && install -d -o driftrounds /var/lib/driftrounds
COPY --from=build /opt/driftrounds /opt/driftrounds
ENV PATH=/opt/driftrounds/bin:$PATH
USER 10001
WORKDIR /var/lib/driftrounds
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
# As process 1, Python would ignore SIGTERM during `audit`, and would not reap what a killed audit leaves behind.
ENTRYPOINT ["tini", "--", "driftrounds"]
CMD ["serve", "/etc/driftrounds/driftrounds.toml", "--host", "0.0.0.0"]
