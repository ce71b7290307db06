# One image for the Prefect and MLflow servers and the CPU and GPU workers. PyTorch's Linux wheel bundles the CUDA libraries.
FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/morrow
COPY pyproject.toml constraints.txt README.md ./
COPY morrow morrow
COPY infra/prefect-server.sh infra/mlflow-server.sh /usr/local/bin/
RUN pip install --no-cache-dir -c constraints.txt ".[servers,dask]" \
    && useradd --create-home morrow \
    && install -d -o morrow /data
USER morrow
WORKDIR /data
ENV MORROW_WORKSPACE=/data
CMD ["morrow", "--help"]
