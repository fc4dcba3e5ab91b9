FROM python:3.12-slim

COPY . /src
RUN pip install --no-cache-dir '/src[heic,s3]' && rm -r /src \
    && useradd --create-home --uid 10001 hardshot && install -d -o hardshot /data /blobs /encoder

USER 10001
ENV HARDSHOT_DATA_DIR=/data HF_HOME=/encoder
EXPOSE 8000
ENTRYPOINT ["hardshot"]
CMD ["serve", "--host", "0.0.0.0"]
