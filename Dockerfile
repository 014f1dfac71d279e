FROM python:3.11-slim

WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY tidefeed tidefeed
RUN pip install --no-cache-dir . \
    && useradd --create-home tidefeed \
    && install -d -o tidefeed /data

USER tidefeed
EXPOSE 8080
ENTRYPOINT ["tidefeed"]
