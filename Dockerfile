FROM python:3.12-slim

COPY . /src
RUN pip install --no-cache-dir '/src[heic]' && rm -r /src \
    && useradd --create-home hardshot && install -d -o hardshot /data

USER hardshot
ENV HARDSHOT_DATA_DIR=/data HF_HOME=/data/huggingface
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["hardshot"]
CMD ["serve", "--host", "0.0.0.0"]
