# One image for the scheduler, the workers and the client. From the project's root:
#   docker build -f deploy/Dockerfile -t dtree:0.1.0 .
FROM python:3.11.13-slim-bookworm

# Machine code is kept by CPU, so name one that every node has: x86-64-v3 means AVX2.
# On Arm, pass --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/opt/kernels \
    DASK_TEMPORARY_DIRECTORY=/tmp \
    PYTHONUNBUFFERED=1

RUN --mount=target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[s3]" \
    && dtree compile \
    && useradd --uid 10001 --create-home dtree

USER 10001
WORKDIR /home/dtree
CMD ["dtree", "--help"]
