#!/bin/sh -e
# Starts etcd as a host service. Takes MEMBER, ADDRESS and CLUSTER from the environment, and the certificates as input.
ssl=/etc/ssl/etcd/ssl
name=$(hostname)
mkdir -p $ssl
base64 -d | tar -x -C $ssl
tar -xzf /root/downloads/etcd --strip-components=1 -C /usr/local/bin

cat >/etc/etcd.env <<END
ETCD_DATA_DIR=/var/lib/etcd
ETCD_ADVERTISE_CLIENT_URLS=https://$ADDRESS:2379
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://$ADDRESS:2380
ETCD_INITIAL_CLUSTER_STATE=new
ETCD_METRICS=basic
ETCD_LISTEN_CLIENT_URLS=https://$ADDRESS:2379,https://127.0.0.1:2379
ETCD_ELECTION_TIMEOUT=5000
ETCD_HEARTBEAT_INTERVAL=250
ETCD_INITIAL_CLUSTER_TOKEN=k8s_etcd
ETCD_LISTEN_PEER_URLS=https://$ADDRESS:2380
ETCD_NAME=$MEMBER
ETCD_PROXY=off
ETCD_INITIAL_CLUSTER=$CLUSTER
ETCD_AUTO_COMPACTION_RETENTION=8
ETCD_SNAPSHOT_COUNT=100000
ETCD_QUOTA_BACKEND_BYTES=2147483648
ETCD_MAX_REQUEST_BYTES=1572864
ETCD_LOG_LEVEL=info
ETCD_MAX_SNAPSHOTS=5
ETCD_MAX_WALS=5
ETCD_TRUSTED_CA_FILE=$ssl/ca.pem
ETCD_CERT_FILE=$ssl/member-$name.pem
ETCD_KEY_FILE=$ssl/member-$name-key.pem
ETCD_CLIENT_CERT_AUTH=True
ETCD_PEER_TRUSTED_CA_FILE=$ssl/ca.pem
ETCD_PEER_CERT_FILE=$ssl/member-$name.pem
ETCD_PEER_KEY_FILE=$ssl/member-$name-key.pem
ETCD_PEER_CLIENT_CERT_AUTH=True
ETCDCTL_ENDPOINTS=https://127.0.0.1:2379
ETCDCTL_CACERT=$ssl/ca.pem
ETCDCTL_KEY=$ssl/admin-$name-key.pem
ETCDCTL_CERT=$ssl/admin-$name.pem
END

cat >/etc/systemd/system/etcd.service <<'END'
[Service]
Type=notify
User=root
EnvironmentFile=/etc/etcd.env
ExecStart=/usr/local/bin/etcd
NotifyAccess=all
Restart=always
RestartSec=10s
[Install]
WantedBy=multi-user.target
END

systemctl enable --now etcd
# As after Kubespray's first run, the file is ahead of the process.
sed -i 's/STATE=new/STATE=existing/' /etc/etcd.env
