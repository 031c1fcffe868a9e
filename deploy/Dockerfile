# From the repository's root:  docker build -f deploy/Dockerfile -t palm-dist:0.3.0 .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY palm_dist palm_dist
COPY workers workers
RUN python -m venv /opt/palm-dist && /opt/palm-dist/bin/pip install --no-cache-dir ".[netcdf,parquet,s3]"

FROM python:3.13-slim
COPY --from=build /opt/palm-dist /opt/palm-dist
ENV PATH=/opt/palm-dist/bin:$PATH NUMBA_CACHE_DIR=/opt/kernels
RUN python -m palm_dist_workers.warm_up && chmod -R a+rX /opt/kernels && useradd --uid 10001 --user-group palm-dist
USER 10001:10001
ENV HOME=/tmp
WORKDIR /tmp
CMD ["palm-dist", "--help"]
