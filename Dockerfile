FROM python:3.12-slim

COPY . /src
# qpth, for `--solver qpth`, pins a numpy that it does not need.
RUN pip install --no-cache-dir '/src[dicom,heic,s3]' cvxpy && pip install --no-cache-dir --no-deps qpth==0.0.18 \
    && rm -r /src \
    && useradd --create-home --uid 10001 hardshot && install -d -o hardshot /data /blobs /encoder

USER 10001
ENV HARDSHOT_DATA_DIR=/data HF_HOME=/encoder HARDSHOT_CACHE_DIR=/encoder/hardshot
# On a GPU, PyTorch would compile some operations with Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
VOLUME /data /encoder
EXPOSE 8000
ENTRYPOINT ["hardshot"]
CMD ["serve", "--host", "0.0.0.0"]
