FROM python:3.11-slim

# `compile` needs a C++ compiler. Debian drops a package's old versions, so a pinned one would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

# PyPI's torch brings its own CUDA libraries, so one image serves the API and both kinds of worker.
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[scaled,trl]" \
    && rm -r /source \
    && useradd --create-home --uid 1000 gmooar \
    && install --directory --owner gmooar /data

USER 1000
WORKDIR /data
ENV GMOOAR_HOME=/data
EXPOSE 8050
CMD ["gmooar", "serve", "--host", "0.0.0.0"]
