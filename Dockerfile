FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# PyPI's torch for Linux brings gigabytes of CUDA libraries, and torchvision must match its build.
COPY constraints.txt /source/
RUN pip install --no-deps --constraint /source/constraints.txt \
    --index-url https://download.pytorch.org/whl/cpu torch torchvision
COPY . /source/
RUN pip install --constraint /source/constraints.txt /source && rm -r /source

# A new named volume takes its owner from the folder that it is first mounted on.
RUN useradd --create-home --uid 1000 mexmi \
    && install -d -o mexmi -g mexmi /lab /lab/victim /lab/pool /lab/truth /attacks /reports \
       /keys/attacker /keys/owner /keys/database
USER mexmi
WORKDIR /home/mexmi
CMD ["mexmi", "--help"]
