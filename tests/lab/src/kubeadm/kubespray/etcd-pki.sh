#!/bin/sh -e
# Makes etcd's CA and every host's certificates, and prints them as an archive. Takes NAMES and SANS from the environment.
cd "$(mktemp -d)"
openssl req -x509 -newkey rsa:2048 -nodes -keyout ca-key.pem -out ca.pem -days 36500 -subj /CN=etcd-ca
for name in $NAMES; do
  for role in member admin node; do
    openssl req -x509 -newkey rsa:2048 -nodes -keyout "$role-$name-key.pem" -out "$role-$name.pem" -days 36500 \
      -CA ca.pem -CAkey ca-key.pem -subj "/CN=etcd-$role-$name" -addext basicConstraints=CA:FALSE \
      -addext extendedKeyUsage=clientAuth,serverAuth -addext "subjectAltName=DNS:localhost,IP:127.0.0.1,$SANS"
  done
done
tar -c . | base64
