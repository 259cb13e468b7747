#!/bin/sh
# Lays out a Flink server in the folder $1, from the distribution that the apache-flink wheel holds.
set -eu
home=$1
wheel=$(python3 -c 'from sandlatch.pipelines.flink.install import flink_home; print(flink_home())')

mkdir -p "$home/lib"
cp -r "$wheel/bin" "$wheel/conf" "$wheel/plugins" "$home"
chmod +x "$home"/bin/*.sh "$home/bin/flink"
# Python's bridge joins lib/, since its native library can be loaded only once.
ln -s "$wheel"/lib/*.jar "$wheel"/opt/flink-python-*.jar "$home/lib"
# As shipped it keeps to localhost. Without those lines it listens everywhere, and finds its own address.
sed -i -E '/^ *(host|bind-host|bind-address): localhost$/d' "$home/conf/config.yaml"
