FROM python:3.14-slim-bookworm

ENV PYTHONUNBUFFERED=1 IMMLAB_HOME=/data HF_HOME=/data/cache/huggingface

# For `immlab backup`. Bookworm's client is version 15, as is the server in docker-compose.yml.
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client && rm -r /var/lib/apt/lists

# PyPI's PyTorch brings its own CUDA libraries, so one image serves CPU and GPU workers.
COPY . /source
ARG UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
# Only immlab itself, which is pure Python, is built from source.
RUN /source/scripts/uv pip install --system --only-binary :all: --no-binary immlab \
        --constraints /source/constraints.txt --build-constraints /source/constraints.txt "/source[postgres]"
RUN useradd --uid 1000 --create-home immlab && install -d -o immlab -g immlab -m 700 /data

USER immlab
WORKDIR /home/immlab
VOLUME /data
EXPOSE 8000
CMD ["immlab", "serve", "--host", "0.0.0.0", "--no-browser"]
