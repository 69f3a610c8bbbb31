# From the repository root: docker build -f infra/deploy/Dockerfile -t slatewise .
# One image for the driver and the executors. Spark's own image supplies the entry point.
FROM apache/spark:4.3.0 AS spark

FROM python:3.14-trixie AS wheels
COPY infra/deploy/gensim_wheel.sh /
RUN /gensim_wheel.sh python3 /wheels

FROM python:3.14-slim-trixie
RUN apt-get update && apt-get install -y --no-install-recommends openjdk-25-jre-headless libgomp1 procps tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=wheels /wheels /wheels
COPY . /opt/slatewise
RUN pip install --no-cache-dir --find-links /wheels --constraint /opt/slatewise/requirements.txt "/opt/slatewise[s3]"

ENV SPARK_HOME=/usr/local/lib/python3.14/site-packages/pyspark PYSPARK_PYTHON=python3
RUN SLATEWISE_CACHE=$SPARK_HOME python3 -c "from slatewise.infra import jars; jars.needed(s3=True)"
COPY --from=spark /opt/entrypoint.sh /opt/entrypoint.sh

RUN useradd --uid 185 --create-home spark
USER 185
WORKDIR /home/spark
ENTRYPOINT ["/opt/entrypoint.sh"]
