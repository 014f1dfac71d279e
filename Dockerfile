FROM python:3.11-slim

WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY tidefeed tidefeed
RUN pip install --no-cache-dir . \
    && useradd --create-home tidefeed \
    && install -d -o tidefeed /data

USER tidefeed
# Compiles the feature loops into the user's cache, so that no container has to.
RUN cd / && python -c "import tidefeed.serving.drn"
EXPOSE 8080
ENTRYPOINT ["tidefeed"]
