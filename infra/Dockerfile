# One image for every pool, the gateway and the `reach` command. Build it from the repository's root.
FROM python:3.11-slim AS build
# Give PyTorch's CPU index here, or the image carries about 3 GB of CUDA that the broker never uses.
ARG PIP_EXTRA_INDEX_URL
ENV PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY . .
RUN python infra/scripts/install.py --release /opt/reach

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --create-home reach \
    && install -d -o reach -g reach -m 0700 /var/lib/reach /var/lib/reach/secrets /var/cache/reach
COPY --from=build /opt/reach /opt/reach
ENV PATH=/opt/reach/bin:$PATH \
    REACH_HOME=/var/lib/reach \
    REACH_CACHE=/var/cache/reach \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /home/reach
CMD ["reach", "--help"]
