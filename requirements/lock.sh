#!/bin/sh
# Pins every dependency for all platforms, twice: the flink extra holds pyarrow, protobuf and river back.
set -eu
cd "$(dirname "$0")/.."
compile="${UV:-.tools/uv/bin/uv} pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml"
$compile -o requirements/run.txt "$@"
$compile -c requirements/run.txt --extra notebooks --group test --group lint -o requirements/test.txt "$@"
$compile --extra flink --group test -o requirements/flink.txt "$@"
