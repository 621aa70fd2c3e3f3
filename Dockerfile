# One image for a GPU or a CPU: torch uses a GPU if the container is given one.
# For a much smaller image without CUDA:  --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu
FROM python:3.14-slim

ARG TORCH_INDEX=""
ENV PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all: PYTHONUNBUFFERED=1
WORKDIR /opt/samplerlab
COPY requirements.txt .
RUN pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} --constraint requirements.txt torch
COPY . .
RUN pip install --constraint requirements.txt . \
    && useradd --create-home --uid 1000 lab \
    && install --directory --owner lab /data

USER 1000
WORKDIR /data
# It listens beyond its own loopback, so it serves a class: the log has the link, with the access key.
ENV HF_HOME=/data/models SAMPLERLAB_HOME=/data SAMPLERLAB_HOST=0.0.0.0 STREAMLIT_SERVER_HEADLESS=true
VOLUME /data
EXPOSE 8501
# The one route that needs no key.
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as web; c = web.HTTPConnection('127.0.0.1', 8501, timeout=8); c.request('GET', '/_stcore/health'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["samplerlab"]
CMD ["app"]
